{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "podlight.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podlight.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "podlight.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: http}
      from:
        - podSelector:
            matchLabels:
              {{- include "podlight.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
