# Rolls the cluster back, in place, to a moment that its backup folder covers.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdRestore
metadata:
  name: rollback
spec:
  clusterRef: {name: example}
  clusterID: 5f3a9c0d12e4b7a8 # the cluster's status.clusterID
  target: {time: "2026-12-25T10:00:00Z"}
