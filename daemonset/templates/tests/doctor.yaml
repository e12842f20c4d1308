{{- /* `helm test`: `podlight doctor` with each part's own settings, account and mounts. */}}
{{- $name := include "podlight.name" . }}
{{- range $part := list "agent" "exporter" }}
{{- $own := list $ $part }}
{{- $values := get $.Values $part }}
{{- $service := gt (int $values.replicas) 1 | ternary "replicas" $part }}
{{- $labels := include "podlight.labels" $ | fromYaml }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test-{{ $part }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge $labels (dict "app.kubernetes.io/component" "test") $values.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation") $values.podAnnotations | toYaml | nindent 4 }}
spec:
  {{- include "podlight.podSpec" $own | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: doctor
      args: [doctor, {{ $part }}, --at, {{ $name }}-{{ $service }}]
      {{- include "podlight.container" $own | nindent 6 }}
      volumeMounts:
        {{- include "podlight.volumeMounts" $own | nindent 8 }}
  volumes:
    {{- include "podlight.volumes" $own | nindent 4 }}
{{- end }}
