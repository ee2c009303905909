# A new cluster with the keys and revisions of snapshot-s3.yaml's snapshot.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: restored
spec:
  replicas: 3
  version: 3.6.14
  bootstrap:
    restore:
      source:
        s3:
          endpoint: https://s3.example.com
          bucket: etcd-backups
          key: example/first.db
          forcePathStyle: true
          credentialsSecretRef: {name: backup-keys}
