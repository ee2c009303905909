# etcd for one HostedCluster, in that object's namespace. See docs/consumers/hypershift.md. First:
#   kubectl create secret generic hosted-root --from-literal=password="$(openssl rand -hex 24)"
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: hosted
spec:
  version: 3.6.14
  tls:
    client: {managed: {}}
  auth:
    enabled: true
    rootCredentialsSecretRef: {name: hosted-root}
  options:
    autoCompactionMode: periodic
    autoCompactionRetention: 5m
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdUser
metadata:
  name: hypershift
spec:
  clusterRef: {name: hosted}
  secretName: hosted-etcd
  secretKeys: {ca: etcd-client-ca.crt, cert: etcd-client.crt, key: etcd-client.key}
  permissions:
    # OpenShift's own API servers share this certificate, and have other prefixes.
    - {prefix: "", access: ReadWrite}
