{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "generated/podlight-*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "podlight.name" $ }}-dashboard-{{ base $path | trimPrefix "podlight-" | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- merge (include "podlight.labels" $ | fromYaml) $.Values.dashboards.labels | toYaml | nindent 4 }}
  annotations:
    {{- toYaml $.Values.dashboards.annotations | nindent 4 }}
data:
  {{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
