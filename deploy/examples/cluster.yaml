# Three members, each with a volume of the default class. Clients use http://example-client:2379.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: example
spec:
  replicas: 3
  version: 3.5.16
