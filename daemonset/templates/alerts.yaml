{{- /* Fills in generated/alerts.json. podlight_dashboards/rules.py does the same without Helm. */}}
{{- if .Values.alerts.enabled }}
{{- $tuning := .Values.alerts }}
{{- $settings := include "podlight.settings" . | fromJson }}
{{- $templates := (.Files.Get "generated/alerts.json" | fromJson).alerts }}
{{- $grafana := $tuning.grafanaUrl | default (dig "loki" "grafana_url" "" $settings) | trimSuffix "/" }}

{{- $names := list }}
{{- $thresholds := list }}
{{- $perInstall := list }}
{{- range $templates }}
  {{- $names = append $names .alert }}
  {{- $thresholds = concat $thresholds (keys .thresholds) }}
  {{- if .team }}{{ $perInstall = concat $perInstall (keys .thresholds) }}{{ end }}
{{- end }}
{{- include "podlight.checkNames" (list "alerts.disabled" $tuning.disabled $names) }}
{{- include "podlight.checkNames" (list "alerts.severities" (keys $tuning.severities) $names) }}
{{- include "podlight.checkNames" (list "alerts.thresholds" (keys $tuning.thresholds) $thresholds) }}
{{- range $install, $own := $tuning.installs }}
  {{- include "podlight.checkNames" (list (print "alerts.installs." $install) (keys $own) $perInstall) }}
{{- end }}

{{- $rules := list }}
{{- range $template := $templates }}
{{- if not (has .alert $tuning.disabled) }}
  {{- $scope := printf "cluster=%q" $settings.cluster }}
  {{- $others := $scope }}
  {{- $cases := list }}
  {{- range $install, $own := $tuning.installs }}
    {{- $differs := false }}
    {{- range keys $own }}{{ $differs = or $differs (hasKey $template.thresholds .) }}{{ end }}
    {{- if $differs }}
      {{- $matchers := printf "%s, install=%q" $scope $install }}
      {{- $cases = append $cases (include "podlight.condition" (list $template $matchers $own $tuning.thresholds)) }}
      {{- $others = printf "%s, install!=%q" $others $install }}
    {{- end }}
  {{- end }}
  {{- $cases = append $cases (include "podlight.condition" (list $template $others $tuning.thresholds)) }}
  {{- $rules = append $rules (dict
    "alert" .alert
    "expr" (printf "(%s)%s" (join " or " $cases) .team)
    "for" .lasts
    "labels" (set .labels "severity" (get $tuning.severities .alert | default .labels.severity))
    "annotations" (dict
      "summary" .summary
      "dashboard_url" (print $grafana .dashboard)
      "runbook_url" (printf "%s#%s" ($tuning.runbookUrl | default (print $grafana .runbook)) (lower .alert)))) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "podlight.metadata" (list $ "alerts") | nindent 2 }}
    {{- with merge (dict) $tuning.labels .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: podlight
      interval: 60s
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}

{{- /* Takes (list template matchers thresholds...). The first that has a threshold gives it. */}}
{{- define "podlight.condition" -}}
{{- $template := first . -}}
{{- $condition := $template.condition -}}
{{- range append (slice . 2) $template.thresholds -}}
  {{- range $name, $value := . -}}
    {{- $condition = regexReplaceAllLiteral (printf "\\$%s\\b" $name) $condition (printf "%.15g" (float64 $value)) -}}
  {{- end -}}
{{- end -}}
({{ replace "$scope" (index . 1) $condition }})
{{- end }}

{{- /* Takes (list key given known). */}}
{{- define "podlight.checkNames" -}}
{{- range index . 1 -}}
  {{- if not (has . (last $)) -}}
    {{- fail (printf "%s cannot hold '%s', only: %s" (first $) . (last $ | sortAlpha | join ", ")) -}}
  {{- end -}}
{{- end -}}
{{- end }}
