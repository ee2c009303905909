# Writes a snapshot of cluster.yaml's cluster to example/on-volume.db on a volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdSnapshot
metadata:
  name: on-volume
spec:
  clusterRef: {name: example}
  destination:
    pvc: {claimName: backups, subPath: example}
