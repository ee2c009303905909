# etcd for the Cilium of another Kubernetes cluster. See docs/consumers/cilium.md. First:
#   kubectl create secret generic kvstore-root --from-literal=password="$(openssl rand -hex 24)"
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: kvstore
spec:
  version: 3.6.14
  clientService: {type: LoadBalancer}
  tls:
    client:
      managed: {}
      extraSANs: [kvstore.example.com]
  auth:
    enabled: true
    rootCredentialsSecretRef: {name: kvstore-root}
  options:
    autoCompactionMode: periodic
    autoCompactionRetention: 1h
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdUser
metadata:
  name: cilium
spec:
  clusterRef: {name: kvstore}
  secretName: cilium-etcd-secrets
  secretKeys: {ca: etcd-client-ca.crt, cert: etcd-client.crt, key: etcd-client.key}
  permissions:
    - {prefix: cilium/, access: ReadWrite}
