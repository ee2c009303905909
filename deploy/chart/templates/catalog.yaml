apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ print (include "operator.fullname" .) "-catalog" | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "operator.labels" . | nindent 4 }}
data:
  catalog.yaml: |
    {{- toYaml (.Values.etcdCatalog | default list) | nindent 4 }}
