{{/* Refuses settings that do not fit together, which values.schema.json cannot say. Takes $. */}}
{{- define "podlight.check" -}}
{{- $settings := include "podlight.settings" . | fromJson -}}
{{- $constants := include "podlight.constants" . | fromJson -}}
{{- $installs := $settings.installs | default dict -}}
{{- $only := include "podlight.list" $settings.only_installs | fromJsonArray | toStrings -}}

{{- $owners := dict -}}
{{- range $install, $own := $installs -}}
  {{- range include "podlight.list" ($own.namespaces | default $install) | fromJsonArray | toStrings -}}
    {{- if ne (dig . $install $owners) $install -}}
      {{- fail (printf "installs: both %s and %s have namespace %s" (get $owners .) $install .) -}}
    {{- else if and (has . $only) (not (hasKey $installs .)) -}}
      {{- fail (printf "only_installs: %s is a namespace of the install %s: name that" . $install) -}}
    {{- end -}}
    {{- $_ := set $owners . $install -}}
  {{- end -}}
{{- end -}}

{{- range $install := $only | default (keys $installs | sortAlpha) | default (list "") -}}
  {{- $found := list -}}
  {{- range $constants.stores -}}
    {{- $found = concat $found (list (get $settings .) (dig $install . "" $installs)) -}}
  {{- end -}}
  {{- if not (compact $found) -}}
    {{- $whose := empty $install | ternary "" (print " for the install " $install) -}}
    {{- fail (printf "No log store is set%s: set %s.url" $whose (join ".url or " $constants.stores)) -}}
  {{- end -}}
{{- end -}}

{{/* Helm's regular expressions are RE2's too, and one that it cannot compile is an error here. */}}
{{- range include "podlight.list" $settings.agent.redact | fromJsonArray | toStrings -}}
  {{- if mustRegexMatch . "" }}{{ fail (printf "config.agent.redact: '%s' matches an empty line" .) }}{{ end -}}
{{- end -}}

{{- $exporter := .Values.exporter -}}
{{/* An older chart's defaults, which --reuse-values keeps, would make no exporter and no volume. */}}
{{- if not (hasKey $exporter "replicas") -}}
  {{- fail "exporter.replicas is not set: upgrade with --reset-then-reuse-values, not --reuse-values" -}}
{{- end -}}
{{- $postgresql := pick $settings.exporter "ledger_url" "ledger_url_file" "ledger_url_secret" | values | compact -}}
{{- range $exporter.env }}{{ if hasPrefix "PODLIGHT_EXPORTER__LEDGER_URL" .name }}{{ $postgresql = true }}{{ end }}{{ end -}}
{{- $remedy := "needs a PostgreSQL ledger: set config.exporter.ledger_url_secret" -}}
{{- if gt (int $exporter.replicas) 1 -}}
  {{- if not $postgresql -}}
    {{- fail (print "exporter.replicas above 1 " $remedy) -}}
  {{- else if has (toString $settings.exporter.shared_ledger | lower) $constants.falseWords -}}
    {{- fail "exporter.replicas above 1 needs config.exporter.shared_ledger: leave it unset" -}}
  {{- end -}}
{{- end -}}
{{- if $exporter.moveLedger -}}
  {{- if not $postgresql -}}
    {{- fail (print "exporter.moveLedger " $remedy) -}}
  {{- else if or (gt (int $exporter.replicas) 1) (not $exporter.persistence.enabled) -}}
    {{- fail "exporter.moveLedger needs one replica and its volume: raise exporter.replicas in the next upgrade, without it" -}}
  {{- end -}}
{{- end -}}

{{/* The environment may supply what follows. */}}
{{- if not (or .Values.agent.env .Values.agent.envFrom) -}}
  {{- range prepend (values $installs) $settings -}}
    {{- if and .splunk (not (or .splunk.token_secret .splunk.token_file .splunk.token)) -}}
      {{- fail "Splunk needs a token: set splunk.token_secret to the name of a Secret with the key `token`" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if not (or .Values.exporter.env .Values.exporter.envFrom) -}}
  {{- $tracker := $settings.tracker | default dict -}}
  {{- range $name, $route := $tracker.routes -}}
    {{- include "podlight.checkUrl" (list (print "config.tracker.routes." $name) $route) -}}
  {{- end -}}
  {{- range $install, $own := $installs -}}
    {{- range $name, $database := merge (dict) ($own.databases | default dict) (pick $own "metadata_database") -}}
      {{- if kindIs "map" $database -}}
        {{- range prepend (include "podlight.list" $database.poolers | fromJsonArray) $database -}}
          {{- include "podlight.checkUrl" (list (printf "installs.%s: %s, like each of its poolers," $install $name) .) -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- $kept := include "podlight.list" (dig "node_labels" $constants.nodeLabels $settings.exporter) | fromJsonArray -}}
  {{- range include "podlight.list" ($tracker.prices | default dict).nodes | fromJsonArray -}}
    {{- range keys .labels | sortAlpha -}}
      {{- if not (has . $kept) }}{{ fail (printf "config.tracker.prices.nodes: add %s to config.exporter.node_labels" .) }}{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list name section). */}}
{{- define "podlight.checkUrl" -}}
{{- if not (pick (last . | default dict) "url" "url_file" "url_secret" | values | compact) -}}
  {{- fail (print (first .) " needs url_secret") -}}
{{- end -}}
{{- end -}}

{{/* A list setting as a JSON array: one item may stand for a list. */}}
{{- define "podlight.list" -}}
{{- kindIs "slice" . | ternary . (list . | compact) | toJson -}}
{{- end -}}
