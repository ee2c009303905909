# TLS from the operator's own CAs, client certificates and authentication. First:
#   kubectl create secret generic secure-root --from-literal=password="$(openssl rand -hex 24)"
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: secure
spec:
  version: 3.6.14
  tls:
    client: {managed: {}}
    peer: {managed: {}}
  auth:
    enabled: true
    rootCredentialsSecretRef: {name: secure-root}
  options:
    # Newer etcd lets only root compact.
    autoCompactionMode: periodic
    autoCompactionRetention: 1h
