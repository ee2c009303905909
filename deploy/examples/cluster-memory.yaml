# Data in memory, with no volumes. It is lost if all members stop at once.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: scratch
spec:
  replicas: 3
  version: 3.6.14
  storage:
    medium: Memory
    size: 512Mi
