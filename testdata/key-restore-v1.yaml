apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: c
  annotations:
    etcd-operator.cozystack.io/key-restores: '{"format":1,"requests":[["96eec625028eccb1","Complete"]]}'
spec:
  version: 3.6.14
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdKeyRestore
metadata:
  name: shop
spec:
  clusterRef: {name: c}
  target: {time: "2026-12-25T14:01:59Z"}
  timeline: 5f3a9c0d12e4b7a8
  identitySecretRef: {name: k}
  select: {namespace: shop, etcdPrefix: /tenant-a, include: [Pods]}
  mode: Replace
  asOfRevision: 5012
  skipOrphans: true
status:
  phase: Complete
  startRevision: 5020
  startSnapshot: shop-undo-0123456789
  clusterID: 5f3a9c0d12e4b7a8
  asOfRevision: 5012
  source: s3://backups/c/nightly.db.zst
  restoredRevision: 4870
  created: 1
  changed: 0
  deleted: 0
  skipped: 0
  resources: [{resource: namespaces, created: 1, changed: 0, deleted: 0}]
  keys: [+ /tenant-a/namespaces/shop]
