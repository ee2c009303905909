# Streams a snapshot of cluster.yaml's cluster to s3://etcd-backups/example/first.db.
apiVersion: v1
kind: Secret
metadata:
  name: backup-keys
stringData:
  AWS_ACCESS_KEY_ID: replace-me
  AWS_SECRET_ACCESS_KEY: replace-me
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdSnapshot
metadata:
  name: first
spec:
  clusterRef: {name: example}
  destination:
    s3:
      endpoint: https://s3.example.com
      bucket: etcd-backups
      key: example
      forcePathStyle: true
      credentialsSecretRef: {name: backup-keys}
