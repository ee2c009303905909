# Recovers from lost quorum with the newest state among the survivors and the backups.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdRestore
metadata:
  name: recover
spec:
  clusterRef: {name: example}
  recover: {}
