{{- with .Values.metrics.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "operator.metadata" $ | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  namespaceSelector:
    {{- with include "operator.watchNamespaces" $ | fromJsonArray }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: etcd
      app.kubernetes.io/managed-by: etcd-operator
  podMetricsEndpoints:
    - port: metrics
      # The labels that the manager's own series carry.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_etcd_operator_cozystack_io_cluster], targetLabel: cluster}
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: member}
{{- end }}
{{- end }}
{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $values := . }}
{{- $group := first ($.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $group.rules }}
{{- if not (has .alert $values.disabled) }}
{{- if $values.runbookURL }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $values.runbookURL (lower .alert)) }}
{{- end }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "operator.metadata" $ | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "operator.metadata" $ | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  etcd-operator.json: {{ $.Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
{{- end }}
