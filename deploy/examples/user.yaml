# A user of cluster-secure.yaml. Mount the Secret app-etcd in the application.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdUser
metadata:
  name: app
spec:
  clusterRef: {name: secure}
  secretName: app-etcd
  permissions:
    - {prefix: /app/, access: ReadWrite}
    - {key: /config/feature-flags, access: Read}
