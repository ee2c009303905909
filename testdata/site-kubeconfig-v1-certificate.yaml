# As the certificate driver stores it. A test puts fresh PEM, in base64, where the capitals stand.
apiVersion: v1
kind: Config
current-context: hub
contexts:
- name: hub
  context:
    cluster: central
    user: site-east
clusters:
- name: central
  cluster:
    server: https://hub.example:6443
    certificate-authority-data: CA_PEM
    tls-server-name: kubernetes.default
users:
- name: site-east
  user:
    client-certificate-data: CERTIFICATE_PEM
    client-key-data: KEY_PEM
extensions:
- name: etcd-operator.cozystack.io/site-v1
  extension:
    renewAt: "2026-01-21T00:00:00Z"
    expiresAt: "2026-01-31T00:00:00Z"
