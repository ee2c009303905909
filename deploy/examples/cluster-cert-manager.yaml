# Certificates from cert-manager. The issuers must fill in ca.crt, as CA issuers do.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: cert-managed
spec:
  version: 3.6.14
  tls:
    client:
      certManager:
        serverIssuerRef: {name: etcd-clients}
        operatorClientIssuerRef: {name: etcd-clients}
    peer:
      certManager:
        issuerRef: {name: etcd-peers}
