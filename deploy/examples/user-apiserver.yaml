# What a kube-apiserver needs of cluster-secure.yaml. docs/security.md has its flags.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdUser
metadata:
  name: apiserver
spec:
  clusterRef: {name: secure}
  permissions:
    - {prefix: /registry/, access: ReadWrite}
    - {key: compact_rev_key, access: ReadWrite}
