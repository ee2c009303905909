# Defragments every member now, one at a time.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdDefrag
metadata:
  name: tidy-now
spec:
  clusterRef: {name: tidy}
  rule: {all: true}
  ttlSecondsAfterFinished: 86400
