# Members and agents with a label, a DNS option and a variable of your own. See docs/pods.md.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: shaped
spec:
  version: 3.6.14
  tls:
    client: {managed: {}}
  podTemplate:
    metadata:
      labels: {team: payments}
    spec:
      dnsConfig:
        options: [{name: ndots, value: "3"}]
      containers:
        - name: etcd
          env: [{name: GOGC, value: "50"}]
  agents:
    podTemplate:
      metadata:
        labels: {team: payments}
