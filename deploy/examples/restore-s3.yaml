# A new cluster with the newest state in the folder of cluster-production.yaml, and that cluster's Secrets.
# To keep it, give it a spec.backup too: see "Two clusters and one folder" in docs/backup.md.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: restored
spec:
  replicas: 3
  version: 3.6.14
  # The data has authentication on, so the cluster needs these too.
  tls:
    client: {managed: {}}
    peer: {managed: {}}
  auth:
    enabled: true
    rootCredentialsSecretRef: {name: production-root}
  # The quota must hold the source's live keys.
  storage:
    size: 20Gi
  bootstrap:
    restore:
      source:
        s3:
          endpoint: https://s3.example.com
          bucket: etcd-backups
          # A folder ends in a slash. One snapshot is named like example/first.db.
          key: production/
          forcePathStyle: true
          credentialsSecretRef: {name: backup-keys}
      # target: {time: "2026-12-25T10:00:00Z"}
      identitySecretRef: {name: backup-identity}
