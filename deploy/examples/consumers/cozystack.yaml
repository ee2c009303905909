# The settings that Cozystack's etcd chart gives a tenant, but for the version. There, cert-manager
# fills the three Secrets. See docs/consumers/cozystack.md.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: etcd
spec:
  version: 3.6.14
  replicas: 3
  storage: {size: 4Gi}
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {cpu: "1", memory: 512Mi}
  options:
    quotaBackendBytes: 4080218931
    autoCompactionMode: periodic
    autoCompactionRetention: 5m
    snapshotCount: 10000
  additionalMetadata:
    labels: {cozystack.io/service: etcd}
  tls:
    client:
      serverSecretRef: {name: etcd-server-tls}
      operatorClientSecretRef: {name: etcd-client-tls}
    peer:
      secretRef: {name: etcd-peer-tls}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {app.kubernetes.io/instance: etcd}
---
# For the names of members that came from the aenix operator.
apiVersion: v1
kind: Service
metadata:
  name: etcd-headless
  labels: {app.kubernetes.io/name: etcd, app.kubernetes.io/instance: etcd, cozystack.io/service: etcd}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {etcd-operator.cozystack.io/cluster: etcd}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
