# The Secrets CLUSTER-active-tls and CLUSTER-ca. A test puts fresh PEM where the capitals stand.
apiVersion: v1
kind: Secret
metadata:
  name: c-active-tls
stringData:
  format: "1"
  client-ca.crt: CA
  client.crt: CERTIFICATE
  client.key: KEY
  client-retiring-since: "2026-12-25T10:00:00Z"
  operator.crt: CERTIFICATE
  operator.key: KEY
  peer-ca.crt: CA
  peer.crt: CERTIFICATE
  peer.key: KEY
  peer-retiring-since: "2026-12-25T11:00:00Z"
  trust-0123456789abcdef.crt: CA
  password: old
  next-password: new
  cert-manager: "true"
---
apiVersion: v1
kind: Secret
metadata:
  name: c-ca
stringData:
  format: "1"
  rotation: "2026-12"
  client.crt: CA
  client.key: CA_KEY
  peer.crt: CA
  peer.key: CA_KEY
