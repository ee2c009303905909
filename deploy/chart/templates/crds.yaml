{{- /* Templates, since Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crds.enabled }}
{{- range $path, $_ := .Files.Glob "crd-files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if $.Values.crds.keep }}
{{- $_ := merge $crd.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
