# Moves cluster-backup.yaml's cluster. Apply these one at a time, as docs/backup.md describes.
# 1. In the new place.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdBackupCopy
metadata:
  name: move
spec:
  source:
    s3:
      endpoint: https://s3.example.com
      bucket: etcd-backups
      key: backed-up
      credentialsSecretRef: {name: backup-keys}
  target:
    gcs:
      bucket: etcd-backups
      key: moved
      credentialsSecretRef: {name: gcs-key}
  waitForFinalSnapshot: {enabled: true, timeout: 30m}
---
# 2. In the old place. From here on the old cluster refuses writes.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdSnapshot
metadata:
  name: last
spec:
  clusterRef: {name: backed-up}
  final: true
---
# 3. In the new place, and only once the copy is Complete.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: moved
spec:
  version: 3.6.14
  bootstrap:
    restore:
      source:
        gcs:
          bucket: etcd-backups
          key: moved/
          credentialsSecretRef: {name: gcs-key}
      identitySecretRef: {name: backup-identity}
