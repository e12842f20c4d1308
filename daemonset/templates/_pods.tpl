{{/* What the agent's pods and the exporter's have in common. Most take (list $ "agent"). */}}

{{- define "podlight.image" -}}
{{- with .Values.image -}}
image: {{ print .repository (.digest | empty | ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end -}}
{{- end -}}

{{- define "podlight.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end -}}

{{- define "podlight.podMetadata" -}}
{{- $root := first . -}}
{{- $values := get $root.Values (last .) -}}
{{- $configuration := include "podlight.configuration" . | fromJson -}}
{{- $annotations := dict "checksum/settings" (toJson $configuration.settings | sha256sum) -}}
{{- if not $root.Values.podMonitor.enabled -}}
  {{- $_ := set $annotations "prometheus.io/scrape" "true" -}}
  {{- $_ := set $annotations "prometheus.io/port" (toString $configuration.port) -}}
{{- end -}}
{{- $labels := include "podlight.selector" $root | fromYaml -}}
labels:
  {{- merge $labels (dict "app.kubernetes.io/component" (last .)) $values.podLabels | toYaml | nindent 2 }}
annotations:
  {{- mergeOverwrite $annotations $values.podAnnotations | toYaml | nindent 2 }}
{{- end -}}

{{- define "podlight.podSpec" -}}
{{- $root := first . -}}
{{- $values := get $root.Values (last .) -}}
serviceAccountName: {{ include "podlight.name" $root }}-{{ last . }}
enableServiceLinks: false
securityContext:
  {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick $values "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The image, confinement and environment of a container that reads one part's settings. */}}
{{- define "podlight.container" -}}
{{- $root := first . -}}
{{- $values := get $root.Values (last .) -}}
{{ include "podlight.image" $root }}
securityContext:
  {{- include "podlight.confinement" . | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml $values.resources | nindent 2 }}
{{- with $values.envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
env:
  - name: PODLIGHT_CONFIG
    value: /etc/podlight/config/podlight.yaml
  {{- if eq (last .) "agent" }}
  - name: PODLIGHT_AGENT__NODE
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
  {{- end }}
  {{- with $values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "podlight.serving" -}}
ports:
  - name: http
    containerPort: {{ (include "podlight.configuration" . | fromJson).port }}
# The exporter migrates a large ledger before it listens.
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 1800
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
# Patient, as a restarted agent lets go of the logs of deleted pods.
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- end -}}

{{- define "podlight.volumeMounts" -}}
- {name: config, mountPath: /etc/podlight/config, readOnly: true}
{{- if eq (last .) "agent" }}
{{ include "podlight.hostMounts" (first .) }}
{{- else if (include "podlight.settings" (first .) | fromJson).exporter.install_tokens_secret }}
- {name: install-tokens, mountPath: /etc/podlight/install-tokens, readOnly: true}
{{- end }}
{{- if (include "podlight.configuration" . | fromJson).secrets }}
- {name: secrets, mountPath: /etc/podlight/secrets, readOnly: true}
{{- end }}
{{- with (get (first .).Values (last .)).extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "podlight.volumes" -}}
- name: config
  configMap:
    name: {{ include "podlight.name" (first .) }}-{{ last . }}
{{- if eq (last .) "agent" }}
{{ include "podlight.hostVolumes" (first .) }}
{{- else }}
{{- with (include "podlight.settings" (first .) | fromJson).exporter.install_tokens_secret }}
- name: install-tokens
  secret: {secretName: {{ quote . }}, defaultMode: 288}  # 0440
{{- end }}
{{- end }}
{{- with (include "podlight.configuration" . | fromJson).secrets }}
- name: secrets
  projected:
    defaultMode: 288  # 0440
    sources:
      {{- range $source, $optional := . }}
      - secret:
          name: {{ splitList "/" $source | first | quote }}
          optional: {{ $optional }}
          items:
            - {key: {{ splitList "/" $source | last | quote }}, path: {{ quote $source }}}
      {{- end }}
{{- end }}
{{- with (get (first .).Values (last .)).extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end -}}
