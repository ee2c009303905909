# Hourly encrypted snapshots, every revision in between, and a weekly restore test. It needs the
# Secret of snapshot-s3.yaml, and a key whose public half replaces the recipient below:
#   age-keygen -o identity && kubectl create secret generic backup-identity --from-file=identity
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: backed-up
spec:
  version: 3.6.14
  backup:
    destination:
      s3:
        endpoint: https://s3.example.com
        bucket: etcd-backups
        key: backed-up
        credentialsSecretRef: {name: backup-keys}
    schedule: "0 * * * *"
    timeZone: Europe/Berlin
    retention: {maxCount: 48, maxAge: 30d}
    encryption:
      recipients: [age1replaceme]
      identitySecretRef: {name: backup-identity}
    continuous: {flushInterval: 5s}
    verifySchedule: "0 4 * * 0"
