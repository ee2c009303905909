# A datastore for Kamaji's tenants. See docs/consumers/kamaji.md. Apply it in the namespace kamaji-system, after:
#   kubectl create secret generic tenants-root --from-literal=password="$(openssl rand -hex 24)"
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: tenants
spec:
  version: 3.6.14
  tls:
    client: {managed: {}}
  auth:
    enabled: true
    rootCredentialsSecretRef: {name: tenants-root}
  options:
    autoCompactionMode: periodic
    autoCompactionRetention: 5m
---
apiVersion: kamaji.clastix.io/v1alpha1
kind: DataStore
metadata:
  name: tenants
spec:
  driver: etcd
  endpoints: ["tenants-client.kamaji-system.svc:2379"]
  tlsConfig:
    certificateAuthority:
      certificate:
        secretReference: {namespace: kamaji-system, name: tenants-ca, keyPath: client-signer.crt}
      privateKey:
        secretReference: {namespace: kamaji-system, name: tenants-ca, keyPath: client-signer.key}
    clientCertificate:
      certificate:
        secretReference: {namespace: kamaji-system, name: tenants-operator-client-tls, keyPath: tls.crt}
      privateKey:
        secretReference: {namespace: kamaji-system, name: tenants-operator-client-tls, keyPath: tls.key}
