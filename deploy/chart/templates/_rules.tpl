{{/* What the manager may do wherever it runs clusters. */}}
{{- define "operator.namespacedRules" -}}
{{- $kinds := list }}
{{- range $path, $_ := .Files.Glob "crd-files/*.yaml" }}
{{- $kinds = append $kinds (base $path | trimSuffix ".yaml") }}
{{- end }}
{{- $kinds = without $kinds "etcdsites" }}
{{- if $kinds -}}
# Act on the operator's own kinds, and create members, scheduled snapshots and defragmentations.
- apiGroups: [etcd-operator.cozystack.io]
  resources: [{{ join ", " $kinds }}]
  verbs: [get, list, watch, create, update, patch, delete]
# Report on them.
- apiGroups: [etcd-operator.cozystack.io]
  resources: [{{ join "/status, " $kinds }}/status]
  verbs: [patch]
# Name them as owners that wait for their dependents.
- apiGroups: [etcd-operator.cozystack.io]
  resources: [{{ join "/finalizers, " $kinds }}/finalizers]
  verbs: [update]
{{ end -}}
# Run members: their Pods, volumes, Services and start-up settings.
- apiGroups: [""]
  resources: [pods, persistentvolumeclaims, services, configmaps]
  verbs: [get, list, watch, create, patch, delete]
# Replace a cluster's state whole, if it is still as it was read.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [update]
# Stop a voter within the disruption budget, so that a roll and a drain cannot each take one.
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Keep drains from taking a quorum. Owning a restored budget again may demand delete.
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
# Keep other namespaces away from a cluster without TLS.
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, update, patch, delete]
# Run the agents that take, try and copy backups.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
# Run the log agent of a cluster with continuous backup.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch, create, update, delete]
# Read certificates and passwords, and store those that the operator issues. Changing
# whether a CA goes with its cluster changes its owner, for which an API server may demand delete.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, delete]
# Ask cert-manager for certificates.
- apiGroups: [cert-manager.io]
  resources: [certificates]
  verbs: [list, create, patch, delete]
# Hold a member until its name resolves.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
# Read the user and group IDs that OpenShift assigns. In a Role, this covers its own namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
# Learn why a Pod cannot start, or a volume is not provisioned.
- apiGroups: [""]
  resources: [events]
  verbs: [list]
# Tell people what it does.
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{/* What the manager may read outside any namespace. */}}
{{- define "operator.clusterRules" -}}
# See zones and cordons, and whether a lost node is proven stopped.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
# Learn whether a volume is lost with its node, or can be attached to another.
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get]
{{- end }}
