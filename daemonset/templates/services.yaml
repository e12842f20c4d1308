{{- range $part, $port := dict "agent" 9464 "exporter" 9465 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "podlight.metadata" (list $ $part) | nindent 2 }}
spec:
  {{- if eq $part "agent" }}
  clusterIP: None
  publishNotReadyAddresses: true
  {{- end }}
  selector:
    {{- include "podlight.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $part }}
  ports:
    - {name: http, port: {{ $port }}, targetPort: http}
{{- end }}
{{- if gt (int .Values.exporter.replicas) 1 }}
---
# Its name has an address for each replica, so that `helm test` checks them all.
apiVersion: v1
kind: Service
metadata:
  {{- include "podlight.metadata" (list . "replicas") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "podlight.selector" . | nindent 4 }}
    app.kubernetes.io/component: exporter
  ports:
    - {name: http, port: 9465, targetPort: http}
{{- end }}
