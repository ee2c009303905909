# etcd for one vcluster, in its namespace. See docs/consumers/vcluster.md. First:
#   kubectl create secret generic virtual-root --from-literal=password="$(openssl rand -hex 24)"
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: virtual
spec:
  version: 3.6.14
  tls:
    client: {managed: {}}
  auth:
    enabled: true
    rootCredentialsSecretRef: {name: virtual-root}
  options:
    autoCompactionMode: periodic
    autoCompactionRetention: 5m
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdUser
metadata:
  name: vcluster
spec:
  clusterRef: {name: virtual}
  secretName: vcluster-etcd
  secretKeys: {ca: ca.crt, cert: apiserver-etcd-client.crt, key: apiserver-etcd-client.key}
  permissions:
    # vcluster keeps keys of its own beside /registry/.
    - {prefix: "", access: ReadWrite}
