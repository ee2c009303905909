# Brings a deleted Kubernetes namespace back into the running cluster.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdKeyRestore
metadata:
  name: shop
spec:
  clusterRef: {name: example}
  target: {time: "2026-12-25T14:01:59Z"}
  select: {namespace: shop, etcdPrefix: /tenant-a}
  asOfRevision: 5012 # the status.asOfRevision of the same request with dryRun: true
