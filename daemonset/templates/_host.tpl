{{/*
What an agent sees of its node. Takes $.

`readOnly` covers a mount but not those beneath it, such as each controller of cgroup v1. Where
Kubernetes can, they are made read-only too. Where it cannot, they are safe because root owns
their files, and the agent is not root and has no capabilities.
*/}}
{{- define "podlight.hostMounts" -}}
{{- $settings := include "podlight.settings" . | fromJson -}}
{{- $paths := dict "logs" $settings.agent.logs_dir -}}
{{- with $settings.agent.sampling -}}
  {{- if .enabled }}{{ $_ := merge $paths (dict "cgroup" .cgroup_dir "proc" .proc_dir) }}{{ end -}}
{{- end -}}
- {name: state, mountPath: {{ quote $settings.state_dir }}}
- {name: token, mountPath: /var/run/podlight, readOnly: true}
{{- range $name, $path := $paths }}
- name: {{ $name }}
  mountPath: {{ quote $path }}
  readOnly: true
  {{- if semverCompare ">=1.31.0-0" $.Capabilities.KubeVersion.Version }}
  recursiveReadOnly: IfPossible
  {{- end }}
{{- end }}
{{- end -}}

{{- define "podlight.hostVolumes" -}}
{{- $settings := include "podlight.settings" . | fromJson -}}
{{- $paths := .Values.agent.hostPaths -}}
- name: state
  hostPath:
    path: {{ printf "%s/%s" $paths.state (include "podlight.globalName" .) | quote }}
    type: DirectoryOrCreate
- name: token
  projected:
    sources:
      - serviceAccountToken:
          path: token
          audience: {{ quote $settings.exporter.agent_audience }}
          expirationSeconds: 3600
{{- range $settings.agent.sampling.enabled | ternary (list "logs" "cgroup" "proc") (list "logs") }}
- name: {{ . }}
  hostPath: {path: {{ get $paths . | quote }}, type: Directory}
{{- end }}
{{- end -}}

{{/* The kubelet makes the state folder as root. Its owner needs no capability to open it to group 0. */}}
{{- define "podlight.prepareState" -}}
- name: prepare
  {{- include "podlight.image" . | nindent 2 }}
  command: [chmod, "0770", /state]
  securityContext:
    runAsNonRoot: false
    runAsUser: 0
    {{- include "podlight.confinement" . | nindent 4 }}
  resources:
    {{- toYaml .Values.agent.resources | nindent 4 }}
  volumeMounts:
    - {name: state, mountPath: /state}
{{- end -}}
