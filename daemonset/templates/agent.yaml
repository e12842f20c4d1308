{{- $agent := list . "agent" -}}
{{- $settings := include "podlight.settings" . | fromJson -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "podlight.metadata" $agent | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "podlight.selector" . | nindent 6 }}
      app.kubernetes.io/component: agent
  # The new agent opens every log, and only then is the old one stopped.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ .Values.agent.maxSurge }}
      maxUnavailable: 0
  template:
    metadata:
      {{- include "podlight.podMetadata" $agent | nindent 6 }}
    spec:
      {{- include "podlight.podSpec" $agent | nindent 6 }}
      priorityClassName: {{ .Values.agent.priorityClassName | default (include "podlight.priorityClass" .) | quote }}
      terminationGracePeriodSeconds: {{ addf $settings.agent.drain_seconds 15 | ceil | int }}
      initContainers:
        {{- include "podlight.prepareState" . | nindent 8 }}
      containers:
        - name: agent
          args: [agent]
          {{- include "podlight.container" $agent | nindent 10 }}
          {{- include "podlight.serving" $agent | nindent 10 }}
          volumeMounts:
            {{- include "podlight.volumeMounts" $agent | nindent 12 }}
      volumes:
        {{- include "podlight.volumes" $agent | nindent 8 }}
{{- if not .Values.agent.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "podlight.priorityClass" . }}
  labels:
    {{- include "podlight.labels" . | nindent 4 }}
description: Podlight's agents are scheduled first and evicted last.
value: 1000000000
preemptionPolicy: {{ .Values.agent.preempt | ternary "PreemptLowerPriority" "Never" }}
{{- end }}
