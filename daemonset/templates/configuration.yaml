{{- include "podlight.check" . }}
{{- range list "agent" "exporter" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podlight.metadata" (list $ .) | nindent 2 }}
data:
  podlight.yaml: |
    {{- (include "podlight.configuration" (list $ .) | fromJson).settings | toYaml | nindent 4 }}
{{- end }}
