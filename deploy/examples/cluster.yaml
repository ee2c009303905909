# Three members, each with a volume of the default class. Clients dial
# https://example-client.NAMESPACE.svc:2379 with the certificate in the Secret example-operator-client-tls.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: example
spec:
  replicas: 3
  version: 3.6.14
  tls:
    client: {managed: {}}
    peer: {managed: {}}
