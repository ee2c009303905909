# Keeps an hour of history, and rolls changes and gives free space back at night.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: tidy
spec:
  version: 3.6.14
  storage: {size: 10Gi}
  options: {autoCompactionMode: periodic, autoCompactionRetention: 1h}
  maintenance:
    windows: [{schedule: "0 2 * * *", duration: 3h, timeZone: Europe/Berlin}]
    defrag:
      rule: {freeSpaceAbove: 200Mi, quotaUsageAbove: 80%}
      schedule: "0 3 * * *"
      timeZone: Europe/Berlin
    consistencyCheckInterval: 6h
