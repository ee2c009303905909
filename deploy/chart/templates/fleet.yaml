{{- with .Values.fleet.site.name }}
{{- $name := printf "%s-site" (include "operator.fullname" $) | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "operator.labels" $ | nindent 4 }}
rules:
  # Keep the site's key and its kubeconfig for the hub. Creation cannot be limited to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ print "etcd-site-" . | quote }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "operator.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "operator.subjects" $ }}
{{- end }}

{{- if .Values.fleet.hub.enabled }}
{{- $drivers := .Values.fleet.hub.drivers }}
{{- if or (empty $drivers) (without $drivers "certificate" "token") }}
{{- fail "fleet.hub.drivers must list certificate, token or both" }}
{{- end }}
{{- $labels := include "operator.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: etcd-fleet
  labels: {{- $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: etcd-fleet:hub
  labels: {{- $labels }}
rules:
  # Follow the sites and say what state each is in. It cannot accept one.
  - apiGroups: [etcd-operator.cozystack.io]
    resources: [etcdsites]
    verbs: [get, list, watch]
  - apiGroups: [etcd-operator.cozystack.io]
    resources: [etcdsites/status]
    verbs: [patch]
  # Give each site its rights. Without bind and escalate, it can give only those that it has.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [list, watch, create, patch, delete]
  # Answer the sites' requests. It has create only to pass it on, for renewals.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames:
      {{- if has "certificate" $drivers }}
      - kubernetes.io/kube-apiserver-client
      {{- end }}
      {{- if has "token" $drivers }}
      - etcd-operator.cozystack.io/site-token-v1
      {{- end }}
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: etcd-fleet:hub
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "etcd-fleet:hub"}
{{ include "operator.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hub
  namespace: etcd-fleet
  labels: {{- $labels }}
rules:
  # Give each site a Lease, and the right to renew it.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list, watch, create, patch, delete]
  {{- if has "token" $drivers }}
  # Give a site a service account and its tokens.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hub
  namespace: etcd-fleet
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hub}
{{ include "operator.subjects" . }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bootstrap
  namespace: etcd-fleet
  labels: {{- $labels }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: etcd-fleet:bootstrap
  labels: {{- $labels }}
rules:
  # Ask to join. It can neither change nor read a site, and the CRD refuses one created as accepted.
  - apiGroups: [etcd-operator.cozystack.io]
    resources: [etcdsites]
    verbs: [create]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: etcd-fleet:bootstrap
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "etcd-fleet:bootstrap"}
subjects:
  - {kind: ServiceAccount, name: bootstrap, namespace: etcd-fleet}
  {{- with .Values.fleet.hub.bootstrapSubjects }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
