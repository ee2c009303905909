# Five members on dedicated nodes, with TLS, a login, and encrypted backups of every revision.
# docs/production.md makes its three Secrets, and the key that replaces the recipient below.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: production
spec:
  replicas: 5
  version: 3.6.14
  tls:
    client: {managed: {}}
    peer: {managed: {}}
  auth:
    enabled: true
    rootCredentialsSecretRef: {name: production-root}
  backup:
    destination:
      s3:
        endpoint: https://s3.example.com
        bucket: etcd-backups
        key: production
        forcePathStyle: true
        credentialsSecretRef: {name: backup-keys}
    schedule: "0 * * * *"
    retention: {hourly: 24, daily: 7, weekly: 4, logMaxAge: 7d}
    encryption:
      recipients: [age1replaceme]
      identitySecretRef: {name: backup-identity}
    continuous: {flushInterval: 5s}
    verifySchedule: "0 4 * * 0"
  storage:
    size: 20Gi
    storageClassName: fast-ssd
    whenDeleted: Retain
  resources:
    requests: {cpu: "2", memory: 8Gi}
  options:
    quotaBackendBytes: 8589934592
    autoCompactionMode: periodic
    autoCompactionRetention: 1h
  maintenance:
    defrag:
      rule: {freeSpaceAbove: 1Gi}
  nodeSelector:
    node-role.example.com/etcd: ""
  tolerations:
    - {key: node-role.example.com/etcd, operator: Exists, effect: NoSchedule}
  additionalMetadata:
    labels: {team: platform}
