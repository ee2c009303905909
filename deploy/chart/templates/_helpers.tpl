{{- define "operator.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "operator.fullname" -}}
{{- $name := include "operator.name" . }}
{{- $derived := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace, where two releases could meet. */}}
{{- define "operator.globalName" -}}
{{ include "operator.fullname" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "operator.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "operator.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{- define "operator.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "operator.selector" -}}
app.kubernetes.io/name: {{ include "operator.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "operator.labels" -}}
{{ include "operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "operator.metadata" -}}
name: {{ include "operator.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "operator.labels" . | nindent 2 }}
{{- end }}

{{- define "operator.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "operator.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* As a JSON list. The value may also be one string, with commas. */}}
{{- define "operator.watchNamespaces" -}}
{{ .Values.manager.watchNamespaces | default list | join "," | nospace | splitList "," | compact | uniq | toJson }}
{{- end }}

{{/* On unless turned off, also under `helm upgrade --reuse-values` from values that lack the key. */}}
{{- define "operator.secureMetrics" -}}
{{ if dig "enabled" true (.Values.kubeRbacProxy | default dict) }}true{{ end }}
{{- end }}

{{/* Kubernetes' default is 300 s. It goes by the first toleration that matches, so ours lead. */}}
{{- define "operator.tolerations" -}}
{{- $given := .Values.tolerations | default list }}
{{- $taints := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
{{- range $given }}
{{- if eq (.effect | default "NoExecute") "NoExecute" }}
{{- $taints = without $taints .key }}
{{- end }}
{{- end }}
{{- $ours := list }}
{{- range $taints }}
{{- $ours = append $ours (dict "key" . "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 20) }}
{{- end }}
{{- concat $ours $given | toYaml }}
{{- end }}
