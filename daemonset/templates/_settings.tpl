{{/*
One part's configuration file and the Secrets that it names, as JSON: {settings, secrets, port}.
Takes (list $ "agent"). An agent runs on every node, so it gets only what shipping needs.
*/}}
{{- define "podlight.configuration" -}}
{{- $root := first . -}}
{{- $part := last . -}}
{{- $settings := include "podlight.settings" $root | fromJson -}}
{{- if eq $part "agent" -}}
  {{- $stores := (include "podlight.constants" . | fromJson).stores -}}
  {{- $shipping := append $stores "ship_unmasked" -}}
  {{- include "podlight.keep" (list $settings (concat $shipping (list "cluster" "state_dir" "kubernetes" "installs" "only_installs" "agent"))) -}}
  {{- range $settings.installs -}}
    {{- include "podlight.keep" (list . (append $shipping "namespaces")) -}}
  {{- end -}}
  {{- range $owner := prepend (values ($settings.installs | default dict)) $settings -}}
    {{- range $stores }}{{ with get $owner . }}{{ $_ := unset . "read" }}{{ end }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $secrets := dict -}}
{{- include "podlight.mountSecrets" (list $settings "" $secrets) -}}
{{- $port := (get $settings $part).listen | splitList ":" | last | int -}}
{{- dict "settings" $settings "secrets" $secrets "port" $port | toJson -}}
{{- end -}}

{{- define "podlight.keep" -}}
{{- $map := first . -}}
{{- range keys $map }}{{ if not (has . (last $)) }}{{ $_ := unset $map . }}{{ end }}{{ end -}}
{{- end -}}

{{/* All settings, as JSON: what the chart's objects call for, and the user's values over that. */}}
{{- define "podlight.settings" -}}
{{- $name := include "podlight.name" . -}}
{{- $settings := dict
  "state_dir" "/var/lib/podlight"
  "agent" (dict
    "listen" "0.0.0.0:9464"
    "take_over" true
    "drain_seconds" 20
    "logs_dir" "/var/log/pods"
    "exporter_url" (printf "http://%s-exporter.%s.svc:9465" $name .Release.Namespace)
    "exporter_token_file" "/var/run/podlight/token"
    "sampling" (dict "enabled" true "cgroup_dir" "/host/cgroup" "proc_dir" "/host/proc"))
  "exporter" (dict
    "listen" "0.0.0.0:9465"
    "scrape_seconds" 30
    "agent_audience" "podlight-exporter"
    "agent_accounts" (list (printf "%s/%s-agent" .Release.Namespace $name))) -}}
{{- if gt (int .Values.exporter.replicas) 1 }}{{ $_ := set $settings.exporter "shared_ledger" true }}{{ end -}}
{{- $constants := include "podlight.constants" . | fromJson -}}
{{- $given := deepCopy (.Values.config | default dict) -}}
{{- range $key := $constants.topLevel -}}
  {{- with get $.Values $key }}{{ $_ := set $given $key (deepCopy .) }}{{ end -}}
{{- end -}}
{{- range $install, $own := $given.installs }}{{ $_ := set $given.installs $install ($own | default dict) }}{{ end -}}
{{- range $key := list "agent" "exporter" "state_dir" -}}
  {{- if kindIs "invalid" (index $given $key) }}{{ $_ := unset $given $key -}}
  {{- else if kindIs "map" (get $given $key) }}{{ include "podlight.dropNulls" (get $given $key) }}{{ end -}}
{{- end -}}
{{- $settings = mergeOverwrite $settings $given -}}
{{- $sampling := $settings.agent.sampling -}}
{{- $_ := set $sampling "enabled" (not (has (toString $sampling.enabled | lower) $constants.falseWords)) -}}
{{- toJson $settings -}}
{{- end -}}

{{/* A key that is left blank keeps its default, which may be the chart's. */}}
{{- define "podlight.dropNulls" -}}
{{- range $key, $value := . -}}
  {{- if kindIs "invalid" $value }}{{ $_ := unset $ $key -}}
  {{- else if kindIs "map" $value }}{{ include "podlight.dropNulls" $value }}{{ end -}}
{{- end -}}
{{- end -}}

{{/*
Turns each `X_secret` beneath a value into `X_file`, and refuses a secret that is written out.
Takes (list value path found), and adds "name/key": optional to `found`. Those of an install or a
route are optional, since one team's missing Secret must not stop Podlight for every team.
*/}}
{{- define "podlight.mountSecrets" -}}
{{- $node := index . 0 -}}
{{- $path := index . 1 -}}
{{- $found := index . 2 -}}
{{- if kindIs "slice" $node -}}
  {{- range $node }}{{ include "podlight.mountSecrets" (list . $path $found) }}{{ end -}}
{{- else if kindIs "string" $node -}}
  {{- if regexMatch "^[a-z][a-z0-9+]*://[^/:@]*:[^/]+@" $node -}}
    {{- fail (printf "%s holds a password, which would end up in a ConfigMap: put it in a Secret" $path) -}}
  {{- end -}}
{{- else if kindIs "map" $node -}}
  {{- range $key, $value := omit $node "labels" "annotations" "header_files" -}}
    {{- $where := printf "%s.%s" $path $key | trimPrefix "." -}}
    {{- $isSecret := or (has $key (list "token" "password")) (regexMatch "^tracker\\.routes\\..+\\.url$" $where) -}}
    {{- if eq $key "header_secrets" -}}
      {{- $_ := unset $node $key -}}
      {{- range $header, $source := $value -}}
        {{- $file := include "podlight.mountSecret" (list $source "token" (print $where "." $header) $found) -}}
        {{- $_ := set $node "header_files" (set ($node.header_files | default dict) $header $file) -}}
      {{- end -}}
    {{- else if and (hasSuffix ".headers" $path) (regexMatch "(?i)auth|key|token|secret" $key) (not (kindIs "map" $value)) -}}
      {{- fail (printf "%s would end up in a ConfigMap: put it in a Secret and name that in header_secrets" $where) -}}
    {{- else if and $isSecret $value (not (kindIs "map" $value)) -}}
      {{- fail (printf "%s would end up in a ConfigMap: put it in a Secret and set %s_secret" $where $where) -}}
    {{- else if and (hasSuffix "_secret" $key) (not (kindIs "map" $value)) -}}
      {{- $_ := unset $node $key -}}
      {{- $stem := trimSuffix "_secret" $key -}}
      {{- if and $value (eq $stem "install_tokens") -}}
        {{- $_ := set $node "install_tokens_dir" "/etc/podlight/install-tokens" -}}
      {{- else if $value -}}
        {{- $usual := dict "ca" "ca.crt" "cert" "tls.crt" "key" "tls.key" -}}
        {{- $_ := set $node (print $stem "_file") (include "podlight.mountSecret" (list $value (dig $stem $stem $usual) $where $found)) -}}
      {{- end -}}
    {{- else -}}
      {{- include "podlight.mountSecrets" (list $value $where $found) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The path of one Secret's key, which it adds to `found`. Takes (list source usualKey path found). */}}
{{- define "podlight.mountSecret" -}}
{{- $source := first . | toString -}}
{{- $where := index . 2 -}}
{{- if not (regexMatch "^[a-z0-9][a-z0-9.-]*(/[A-Za-z0-9._-]+)?$" $source) -}}
  {{- fail (printf "%s must be the name of a Secret, or NAME/KEY" $where) -}}
{{- else if not (contains "/" $source) -}}
  {{- $source = printf "%s/%s" $source (index . 1) -}}
{{- end -}}
{{- $_ := set (last .) $source (and (regexMatch "^(installs|tracker)\\." $where) (dig $source true (last .))) -}}
/etc/podlight/secrets/{{ $source }}
{{- end -}}
