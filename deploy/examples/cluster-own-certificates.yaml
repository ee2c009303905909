# Certificates from your own Secrets. docs/security.md lists their keys, names and usages.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: own-certificates
spec:
  version: 3.6.14
  tls:
    client:
      serverSecretRef: {name: etcd-server}
      operatorClientSecretRef: {name: etcd-operator-client}
    peer:
      secretRef: {name: etcd-peer}
