# Five members on dedicated nodes, whose volumes outlive the EtcdCluster.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: production
spec:
  replicas: 5
  version: 3.6.14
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
  nodeSelector:
    node-role.example.com/etcd: ""
  tolerations:
    - {key: node-role.example.com/etcd, operator: Exists, effect: NoSchedule}
  additionalMetadata:
    labels: {team: platform}
