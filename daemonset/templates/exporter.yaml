{{- $exporter := list . "exporter" -}}
{{- $settings := include "podlight.settings" . | fromJson -}}
{{- $persistence := .Values.exporter.persistence -}}
{{- $replicas := int .Values.exporter.replicas -}}
{{- $volume := and $persistence.enabled (eq $replicas 1) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podlight.metadata" $exporter | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  {{- if eq $replicas 1 }}
  # The ledger has one writer. While there is none, the agents keep their facts.
  strategy:
    type: Recreate
  {{- else }}
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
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
      {{- if gt $replicas 1 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "podlight.selector" $ | nindent 14 }}
              app.kubernetes.io/component: exporter
        {{- end }}
      {{- end }}
      {{- if .Values.exporter.moveLedger }}
      initContainers:
        - name: move-ledger
          args: [exporter, --move-ledger]
          {{- include "podlight.container" $exporter | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: {{ quote $settings.state_dir }}}
            - {name: tmp, mountPath: /tmp}
            {{- include "podlight.volumeMounts" $exporter | nindent 12 }}
      {{- end }}
      containers:
        - name: exporter
          args: [exporter]
          {{- include "podlight.container" $exporter | nindent 10 }}
          {{- include "podlight.serving" $exporter | nindent 10 }}
          {{- if gt $replicas 1 }}
          # It answers until every node has dropped it from the Service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          volumeMounts:
            - {name: state, mountPath: {{ quote $settings.state_dir }}}
            - {name: tmp, mountPath: /tmp}
            {{- include "podlight.volumeMounts" $exporter | nindent 12 }}
      volumes:
        - name: state
          {{- if $volume }}
          persistentVolumeClaim:
            claimName: {{ $persistence.existingClaim | default (print (include "podlight.name" .) "-exporter") | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- include "podlight.volumes" $exporter | nindent 8 }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "podlight.metadata" $exporter | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "podlight.selector" . | nindent 6 }}
      app.kubernetes.io/component: exporter
{{- end }}
{{- if and $volume (not $persistence.existingClaim) }}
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
