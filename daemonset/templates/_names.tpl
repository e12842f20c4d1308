{{/* The release's name, and "podlight" unless it says that already. It leaves room for a suffix. */}}
{{- define "podlight.name" -}}
{{- $name := contains "podlight" .Release.Name | ternary .Release.Name (print .Release.Name "-podlight") -}}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{/* For what belongs to no namespace, so that releases of one name in two namespaces do not clash. */}}
{{- define "podlight.globalName" -}}
{{- include "podlight.name" . }}.{{ .Release.Namespace -}}
{{- end -}}

{{- define "podlight.selector" -}}
app.kubernetes.io/name: podlight
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "podlight.labels" -}}
{{ include "podlight.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 }}
{{- end -}}

{{/* The metadata of one part's object. Takes (list $ "agent"). */}}
{{- define "podlight.metadata" -}}
{{- $root := first . -}}
name: {{ include "podlight.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "podlight.labels" $root | nindent 2 }}
  app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* A PriorityClass cannot be changed, so each policy has its own name. */}}
{{- define "podlight.priorityClass" -}}
{{- include "podlight.globalName" . }}{{ if .Values.agent.preempt }}.preempting{{ end -}}
{{- end -}}
