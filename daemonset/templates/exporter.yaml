{{- $exporter := list . "exporter" -}}
{{- $settings := include "podlight.settings" . | fromJson -}}
{{- $persistence := .Values.exporter.persistence -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podlight.metadata" $exporter | nindent 2 }}
spec:
  # The ledger has one writer. While there is none, the agents keep their facts.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "podlight.selector" . | nindent 6 }}
      app.kubernetes.io/component: exporter
  template:
    metadata:
      {{- include "podlight.podMetadata" $exporter | nindent 6 }}
    spec:
      {{- include "podlight.podSpec" $exporter | nindent 6 }}
      {{- with .Values.exporter.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: exporter
          args: [exporter]
          {{- include "podlight.container" $exporter | nindent 10 }}
          {{- include "podlight.serving" $exporter | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: {{ quote $settings.state_dir }}}
            - {name: tmp, mountPath: /tmp}
            {{- include "podlight.volumeMounts" $exporter | nindent 12 }}
      volumes:
        - name: state
          {{- if $persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ $persistence.existingClaim | default (print (include "podlight.name" .) "-exporter") | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- include "podlight.volumes" $exporter | nindent 8 }}
{{- if and $persistence.enabled (not $persistence.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "podlight.metadata" $exporter | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ $persistence.size }}
{{- end }}
