# A password without TLS, for APISIX. See docs/consumers/bitnami.md. First:
#   kubectl create secret generic gateway-root --from-literal=password="$(openssl rand -hex 24)"
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: gateway
spec:
  version: 3.6.14
  networkPolicy: {enabled: true}
  auth:
    enabled: true
    rootCredentialsSecretRef: {name: gateway-root}
    allowPlaintext: true
  options:
    autoCompactionMode: periodic
    autoCompactionRetention: 1h
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdUser
metadata:
  name: apisix
spec:
  clusterRef: {name: gateway}
  secretName: apisix-etcd
  permissions:
    - {prefix: /apisix, access: ReadWrite}
