{{- if .Values.alerts.enabled }}
{{- $alerts := deepCopy .Values.alerts }}
{{- $settings := include "podlight.settings" . | fromJson }}
{{- $_ := set $alerts "cluster" $settings.cluster }}
{{- $_ := set $alerts "grafana" ($alerts.grafanaUrl | default (dig "loki" "grafana_url" "" $settings) | trimSuffix "/") }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "podlight.metadata" (list $ "alerts") | nindent 2 }}
    {{- with merge (dict) $alerts.labels .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - {{ include "podlight.ruleGroup" $alerts | indent 6 | trim }}
{{- end }}
