{{- $global := include "operator.globalName" . | quote }}
{{- $watched := include "operator.watchNamespaces" . | fromJsonArray }}
{{- $everywhere := empty $watched }}
{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
rules:
  # Elect one leader among the replicas.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "operator.fullname" . | quote }}}
{{ include "operator.subjects" . }}

{{- range $watched }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $global }}
  namespace: {{ quote . }}
  labels:
    {{- include "operator.labels" $ | nindent 4 }}
rules:
  {{- include "operator.namespacedRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $global }}
  namespace: {{ quote . }}
  labels:
    {{- include "operator.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $global }}}
{{ include "operator.subjects" $ }}
{{- end }}

{{- if or $everywhere .Values.rbac.readClusterResources }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  labels:
    {{- include "operator.labels" . | nindent 4 }}
rules:
  {{- if $everywhere }}
  {{- include "operator.namespacedRules" . | nindent 2 }}
  {{- end }}
  {{- include "operator.clusterRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}
  labels:
    {{- include "operator.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
{{ include "operator.subjects" . }}
{{- end }}
