{{- if .Values.podMonitor.enabled }}
{{- $settings := include "podlight.settings" . | fromJson }}
{{- range $part := list "agent" "exporter" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "podlight.metadata" (list $ $part) | nindent 2 }}
    {{- with $.Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "podlight.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
  podMetricsEndpoints:
    - port: http
      interval: {{ $settings.exporter.scrape_seconds | ceil | int }}s
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: podlight-{{ $part }}}
        - {action: replace, targetLabel: cluster, replacement: {{ quote $settings.cluster }}}
        {{- if eq $part "agent" }}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        {{- else if gt (int $.Values.exporter.replicas) 1 }}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
        - {action: labeldrop, regex: pod|container}
      # An install's series stay the same series as the install moves between replicas.
      metricRelabelings:
        - {action: replace, sourceLabels: [install], regex: .+, targetLabel: instance, replacement: {{ include "podlight.globalName" $ }}}
        {{- else }}
        # A pod's name and address change with each restart, and would start every series anew.
        - {action: replace, targetLabel: instance, replacement: {{ include "podlight.globalName" $ }}}
        - {action: labeldrop, regex: pod|container}
        {{- end }}
{{- end }}
{{- end }}
