# What a kube-apiserver needs of cluster-secure.yaml. docs/consumers/kube-apiserver.md has its flags.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdUser
metadata:
  name: apiserver
spec:
  clusterRef: {name: secure}
  permissions:
    - {prefix: /registry/, access: ReadWrite}
    - {key: compact_rev_key, access: ReadWrite}
  # etcd 3.5.28 to 3.5.31 and 3.6.0 to 3.6.11 also need:
  # rootRole: true
