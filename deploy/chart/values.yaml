image:
  # A released chart names that release's image.
  repository: localhost/etcd-operator
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

etcdImage:
  # Members run this repository's tag v<spec.version>.
  repository: quay.io/coreos/etcd

# The release that spec.version: "3.6" means, one for each minor version. Editing an entry upgrades the
# clusters that follow it.
etcdCatalog: []
# - version: 3.6.14
#   image: registry.example/etcd:v3.6.14   # optional
#   digest: sha256:...                     # optional

# One replica leads. The others wait to take over.
replicaCount: 1

crds:
  enabled: true
  # Uninstalling leaves the CRDs. Deleting them would delete every cluster and its data.
  keep: true

namespace:
  # Renders the release's Namespace too, for use with `helm template`.
  create: false

manager:
  # Empty watches all namespaces. Otherwise the manager gets a Role in each of these.
  watchNamespaces: []
  # restricted lets a podTemplate set only harmless fields. all also allows spec.image, containers,
  # host paths and ServiceAccounts, and so lets whoever writes an EtcdCluster run any Pod.
  podOverrides: restricted
  # When voluntary work may start on clusters that name no window, such as
  # {schedule: "0 2 * * 6", duration: 3h, timeZone: Europe/Berlin}. Empty is always.
  maintenanceWindows: []
  # How many clusters may do voluntary work at once. 0 is no limit.
  maxConcurrentRollouts: 0
  # Further flags, such as --zap-log-level=debug.
  extraArgs: []
  # Further variables, as in a container's env.
  env: []
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 512Mi

rbac:
  # Lets the manager read nodes and PersistentVolumes. With watchNamespaces set, false leaves the
  # release with no ClusterRole.
  readClusterResources: true

serviceAccount:
  create: true
  name: ""
  annotations: {}

kubeRbacProxy:
  # The manager's metrics name every cluster. This serves them over HTTPS, only to accounts that may
  # get the non-resource URL /metrics. The manager checks that itself, with no proxy.
  enabled: true

metricsService:
  port: 8080

metrics:
  serviceMonitor:
    # Needs the Prometheus operator's CRDs.
    enabled: false
    labels: {}
  podMonitor:
    # Scrapes the members themselves. Needs the same CRDs.
    enabled: false
    labels: {}
  prometheusRule:
    # The alerts of monitoring/alerts.yaml. Needs the same CRDs.
    enabled: false
    labels: {}
    # Names of alerts to leave out.
    disabled: []
    # Where your copy of docs/runbook.md is served. Each alert then links to its entry.
    runbookURL: ""
  dashboard:
    # A ConfigMap for Grafana's sidecar to load.
    enabled: false
    labels: {grafana_dashboard: "1"}

# One view of many Kubernetes clusters. See docs/fleet.md.
fleet:
  site:
    # Reports this release's clusters to a hub, under this name.
    name: ""
    # A Secret in the release's namespace, whose entry `kubeconfig` reaches the hub.
    bootstrapSecret: hub-bootstrap
    # certificate, or token for a hub that signs no client certificates.
    driver: certificate
  hub:
    # Admits sites. At most one release in a Kubernetes cluster may be the hub.
    enabled: false
    # certificate, token or both.
    drivers: [certificate]
    # A site is Unknown after this long without a word.
    leaseDuration: 60s
    # Who may ask to join, as in a binding, beside the service account etcd-fleet/bootstrap.
    bootstrapSubjects: []

nameOverride: ""
fullnameOverride: ""
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
# The manager leaves a node that is unreachable or not ready after 20 s, unless these name that taint.
tolerations: []
# Empty prefers a different node for each replica.
affinity: {}
