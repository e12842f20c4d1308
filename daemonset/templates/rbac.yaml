{{- range $part := list "agent" "exporter" }}
{{- $role := printf "%s.%s" (include "podlight.globalName" $) $part }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podlight.metadata" (list $ $part) | nindent 2 }}
  {{- with (get $.Values $part).serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "podlight.labels" $ | nindent 4 }}
rules:
  {{- if eq $part "agent" }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- else }}
  - {apiGroups: [""], resources: [pods, events, nodes], verbs: [list, watch]}
  # To tell an agent's token from any other.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # To tell a Prometheus, which may list pods, from other pods that ask for /metrics.
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "podlight.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "podlight.name" $ }}-{{ $part }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
