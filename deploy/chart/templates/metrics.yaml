apiVersion: v1
kind: Service
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "operator.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ dig "port" 8080 (.Values.metricsService | default dict) }}, targetPort: metrics}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
    {{- with .Values.metrics.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "operator.selector" . | nindent 6 }}
  endpoints:
    # The metrics' own namespace label names a cluster's, and must not give way to the manager's.
    - port: metrics
      honorLabels: true
      {{- if include "operator.secureMetrics" . }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # Each manager signs its own certificate when it starts.
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
{{- end }}
