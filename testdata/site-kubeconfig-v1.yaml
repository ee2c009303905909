apiVersion: v1
kind: Config
current-context: hub
contexts:
- name: hub
  context:
    cluster: central
    user: system:serviceaccount:etcd-fleet:site-east-00112233445566778899aabbccddeeff
clusters:
- name: central
  cluster:
    server: https://hub.example:6443
    proxy-url: http://proxy.example:3128
users:
- name: system:serviceaccount:etcd-fleet:site-east-00112233445566778899aabbccddeeff
  user:
    token: not-a-token
extensions:
- name: etcd-operator.cozystack.io/site-v1
  extension:
    renewAt: "2026-01-21T00:00:00Z"
    expiresAt: "2026-01-31T00:00:00Z"
