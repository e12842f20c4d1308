{{/* `make dashboards` writes this. It takes `alerts`, with cluster and grafana. */}}
{{- define "podlight.ruleGroup" -}}
name: podlight
interval: 60s
rules:
{{- if not (has "PodlightTaskOOMKilled" $.disabled) }}
- alert: |-
    PodlightTaskOOMKilled
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "oom_kills" }}(sum by (cluster, install, dag_id, task_id) ((max by (cluster, install, dag_id, task_id) (podlight_task_oom_kills_total{cluster={{ quote $.cluster }}, install={{ quote $install }}}) or max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_oom_kills_total{cluster={{ quote $.cluster }}, install={{ quote $install }}}[30m]))) - min by (cluster, install, dag_id, task_id) (min_over_time(podlight_task_oom_kills_total{cluster={{ quote $.cluster }}, install={{ quote $install }}}[30m]))) > {{ dig "oom_kills" (dig "thresholds" "oom_kills" 0 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(sum by (cluster, install, dag_id, task_id) ((max by (cluster, install, dag_id, task_id) (podlight_task_oom_kills_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "oom_kills" }}, install!={{ quote $install }}{{ end }}{{ end }}}) or max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_oom_kills_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "oom_kills" }}, install!={{ quote $install }}{{ end }}{{ end }}}[30m]))) - min by (cluster, install, dag_id, task_id) (min_over_time(podlight_task_oom_kills_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "oom_kills" }}, install!={{ quote $install }}{{ end }}{{ end }}}[30m]))) > {{ dig "thresholds" "oom_kills" 0 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    0s
  labels:
    severity: |-
      {{ dig "severities" "PodlightTaskOOMKilled" "warning" $ }}
    service: |-
      podlight
    topic: |-
      tasks
    audience: |-
      team
  annotations:
    summary: |-
      {{"{{"}} $labels.dag_id }}.{{"{{"}} $labels.task_id }} in {{"{{"}} $labels.install }} ran out of memory in the last 30 minutes.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-task?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-dag_id={{"{{"}} $labels.dag_id | urlquery }}&var-task_id={{"{{"}} $labels.task_id | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=1") }}#podlighttaskoomkilled
{{- end }}
{{- if not (has "PodlightTaskMemoryNearLimit" $.disabled) }}
- alert: |-
    PodlightTaskMemoryNearLimit
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "memory_ratio" }}(max by (cluster, install, dag_id, task_id) (podlight_task_peak_memory_bytes{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) / (max by (cluster, install, dag_id, task_id) (podlight_task_memory_limit_bytes{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) > 0) > {{ dig "memory_ratio" (dig "thresholds" "memory_ratio" 0.9 $) $own | float64 | printf "%.15g" }} and (max by (cluster, install, dag_id, task_id) (podlight_task_running{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_ended_timestamp_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) > time() - 1800)) or {{ end }}{{ end }}(max by (cluster, install, dag_id, task_id) (podlight_task_peak_memory_bytes{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "memory_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) / (max by (cluster, install, dag_id, task_id) (podlight_task_memory_limit_bytes{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "memory_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) > 0) > {{ dig "thresholds" "memory_ratio" 0.9 $ | float64 | printf "%.15g" }} and (max by (cluster, install, dag_id, task_id) (podlight_task_running{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "memory_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_ended_timestamp_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "memory_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) > time() - 1800))) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    0s
  labels:
    severity: |-
      {{ dig "severities" "PodlightTaskMemoryNearLimit" "warning" $ }}
    service: |-
      podlight
    topic: |-
      tasks
    audience: |-
      team
  annotations:
    summary: |-
      {{"{{"}} $labels.dag_id }}.{{"{{"}} $labels.task_id }} in {{"{{"}} $labels.install }} reached {{"{{"}} $value | humanizePercentage }} of its memory limit.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-task?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-dag_id={{"{{"}} $labels.dag_id | urlquery }}&var-task_id={{"{{"}} $labels.task_id | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=2") }}#podlighttaskmemorynearlimit
{{- end }}
{{- if not (has "PodlightTaskThrottled" $.disabled) }}
- alert: |-
    PodlightTaskThrottled
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "throttled_ratio" "throttled_min_seconds" }}(max by (cluster, install, dag_id, task_id) (podlight_task_throttled_ratio{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) > {{ dig "throttled_ratio" (dig "thresholds" "throttled_ratio" 0.5 $) $own | float64 | printf "%.15g" }} and (max by (cluster, install, dag_id, task_id) (podlight_task_running{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_ended_timestamp_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) > time() - 1800) and (max by (cluster, install, dag_id, task_id) (podlight_task_running_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_duration_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"})) > {{ dig "throttled_min_seconds" (dig "thresholds" "throttled_min_seconds" 300 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(max by (cluster, install, dag_id, task_id) (podlight_task_throttled_ratio{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "throttled_ratio" "throttled_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) > {{ dig "thresholds" "throttled_ratio" 0.5 $ | float64 | printf "%.15g" }} and (max by (cluster, install, dag_id, task_id) (podlight_task_running{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "throttled_ratio" "throttled_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_ended_timestamp_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "throttled_ratio" "throttled_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) > time() - 1800) and (max by (cluster, install, dag_id, task_id) (podlight_task_running_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "throttled_ratio" "throttled_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_duration_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "throttled_ratio" "throttled_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"})) > {{ dig "thresholds" "throttled_min_seconds" 300 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    0s
  labels:
    severity: |-
      {{ dig "severities" "PodlightTaskThrottled" "info" $ }}
    service: |-
      podlight
    topic: |-
      tasks
    audience: |-
      team
  annotations:
    summary: |-
      {{"{{"}} $labels.dag_id }}.{{"{{"}} $labels.task_id }} in {{"{{"}} $labels.install }} was throttled by its CPU limit {{"{{"}} $value | humanizePercentage }} of the time.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-task?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-dag_id={{"{{"}} $labels.dag_id | urlquery }}&var-task_id={{"{{"}} $labels.task_id | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=3") }}#podlighttaskthrottled
{{- end }}
{{- if not (has "PodlightTaskSlow" $.disabled) }}
- alert: |-
    PodlightTaskSlow
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "slow_factor" "slow_min_seconds" }}((max by (cluster, install, dag_id, task_id) (podlight_task_running_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) > {{ dig "slow_min_seconds" (dig "thresholds" "slow_min_seconds" 600 $) $own | float64 | printf "%.15g" }}) > {{ dig "slow_factor" (dig "thresholds" "slow_factor" 3 $) $own | float64 | printf "%.15g" }} * (max by (cluster, install, dag_id, task_id) (podlight_task_duration_seconds_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}) - max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_duration_seconds_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"}[10m] offset 7d)) >= 0 or max by (cluster, install, dag_id, task_id) (podlight_task_duration_seconds_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__"})) / ((max by (cluster, install, dag_id, task_id) (podlight_task_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__", state="success"}) - max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__", state="success"}[10m] offset 7d)) >= 0 or max by (cluster, install, dag_id, task_id) (podlight_task_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, dag_id!="__other__", state="success"})) >= 3)) or {{ end }}{{ end }}((max by (cluster, install, dag_id, task_id) (podlight_task_running_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "slow_factor" "slow_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) > {{ dig "thresholds" "slow_min_seconds" 600 $ | float64 | printf "%.15g" }}) > {{ dig "thresholds" "slow_factor" 3 $ | float64 | printf "%.15g" }} * (max by (cluster, install, dag_id, task_id) (podlight_task_duration_seconds_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "slow_factor" "slow_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}) - max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_duration_seconds_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "slow_factor" "slow_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"}[10m] offset 7d)) >= 0 or max by (cluster, install, dag_id, task_id) (podlight_task_duration_seconds_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "slow_factor" "slow_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__"})) / ((max by (cluster, install, dag_id, task_id) (podlight_task_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "slow_factor" "slow_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__", state="success"}) - max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "slow_factor" "slow_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__", state="success"}[10m] offset 7d)) >= 0 or max by (cluster, install, dag_id, task_id) (podlight_task_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "slow_factor" "slow_min_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, dag_id!="__other__", state="success"})) >= 3))) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    0s
  labels:
    severity: |-
      {{ dig "severities" "PodlightTaskSlow" "warning" $ }}
    service: |-
      podlight
    topic: |-
      tasks
    audience: |-
      team
  annotations:
    summary: |-
      {{"{{"}} $labels.dag_id }}.{{"{{"}} $labels.task_id }} in {{"{{"}} $labels.install }} has run for {{"{{"}} $value | humanizeDuration }}, far longer than usual.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-task?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-dag_id={{"{{"}} $labels.dag_id | urlquery }}&var-task_id={{"{{"}} $labels.task_id | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=4") }}#podlighttaskslow
{{- end }}
{{- if not (has "PodlightFailuresSpiking" $.disabled) }}
- alert: |-
    PodlightFailuresSpiking
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "failure_ratio" "failure_min_count" }}((sum by (cluster, install) ((max by (cluster, install, state) (podlight_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, state="failed"}) or max by (cluster, install, state) (last_over_time(podlight_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, state="failed"}[15m]))) - min by (cluster, install, state) (min_over_time(podlight_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, state="failed"}[15m]))) >= {{ dig "failure_min_count" (dig "thresholds" "failure_min_count" 5 $) $own | float64 | printf "%.15g" }}) / sum by (cluster, install) ((max by (cluster, install, state) (podlight_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, state=~"failed|success"}) or max by (cluster, install, state) (last_over_time(podlight_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, state=~"failed|success"}[15m]))) - min by (cluster, install, state) (min_over_time(podlight_attempts_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, state=~"failed|success"}[15m]))) > {{ dig "failure_ratio" (dig "thresholds" "failure_ratio" 0.25 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}((sum by (cluster, install) ((max by (cluster, install, state) (podlight_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "failure_ratio" "failure_min_count" }}, install!={{ quote $install }}{{ end }}{{ end }}, state="failed"}) or max by (cluster, install, state) (last_over_time(podlight_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "failure_ratio" "failure_min_count" }}, install!={{ quote $install }}{{ end }}{{ end }}, state="failed"}[15m]))) - min by (cluster, install, state) (min_over_time(podlight_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "failure_ratio" "failure_min_count" }}, install!={{ quote $install }}{{ end }}{{ end }}, state="failed"}[15m]))) >= {{ dig "thresholds" "failure_min_count" 5 $ | float64 | printf "%.15g" }}) / sum by (cluster, install) ((max by (cluster, install, state) (podlight_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "failure_ratio" "failure_min_count" }}, install!={{ quote $install }}{{ end }}{{ end }}, state=~"failed|success"}) or max by (cluster, install, state) (last_over_time(podlight_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "failure_ratio" "failure_min_count" }}, install!={{ quote $install }}{{ end }}{{ end }}, state=~"failed|success"}[15m]))) - min by (cluster, install, state) (min_over_time(podlight_attempts_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "failure_ratio" "failure_min_count" }}, install!={{ quote $install }}{{ end }}{{ end }}, state=~"failed|success"}[15m]))) > {{ dig "thresholds" "failure_ratio" 0.25 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    2m
  labels:
    severity: |-
      {{ dig "severities" "PodlightFailuresSpiking" "warning" $ }}
    service: |-
      podlight
    topic: |-
      tasks
    audience: |-
      team
  annotations:
    summary: |-
      {{"{{"}} $value | humanizePercentage }} of the attempts in {{"{{"}} $labels.install }} failed in the last 15 minutes.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-overview?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=5") }}#podlightfailuresspiking
{{- end }}
{{- if not (has "PodlightPodsPending" $.disabled) }}
- alert: |-
    PodlightPodsPending
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "pending_seconds" }}(max by (cluster, install) (podlight_oldest_pending_pod_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "pending_seconds" (dig "thresholds" "pending_seconds" 300 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(max by (cluster, install) (podlight_oldest_pending_pod_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pending_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "pending_seconds" 300 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    2m
  labels:
    severity: |-
      {{ dig "severities" "PodlightPodsPending" "warning" $ }}
    service: |-
      podlight
    topic: |-
      scheduler
    audience: |-
      platform
  annotations:
    summary: |-
      A task pod of {{"{{"}} $labels.install }} has been pending for {{"{{"}} $value | humanizeDuration }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-capacity?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=6") }}#podlightpodspending
{{- end }}
{{- if not (has "PodlightSchedulerSilent" $.disabled) }}
- alert: |-
    PodlightSchedulerSilent
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "heartbeat_seconds" }}(min by (cluster, install) (podlight_scheduler_heartbeat_age_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "heartbeat_seconds" (dig "thresholds" "heartbeat_seconds" 120 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(min by (cluster, install) (podlight_scheduler_heartbeat_age_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "heartbeat_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "heartbeat_seconds" 120 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    3m
  labels:
    severity: |-
      {{ dig "severities" "PodlightSchedulerSilent" "critical" $ }}
    service: |-
      podlight
    topic: |-
      scheduler
    audience: |-
      platform
  annotations:
    summary: |-
      No scheduler of {{"{{"}} $labels.install }} has sent a heartbeat for {{"{{"}} $value | humanizeDuration }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-scheduler?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=7") }}#podlightschedulersilent
{{- end }}
{{- if not (has "PodlightTasksStuckInQueued" $.disabled) }}
- alert: |-
    PodlightTasksStuckInQueued
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "queued_seconds" }}(max by (cluster, install) (podlight_scheduler_oldest_waiting_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}, state="queued"}) > {{ dig "queued_seconds" (dig "thresholds" "queued_seconds" 300 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(max by (cluster, install) (podlight_scheduler_oldest_waiting_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "queued_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, state="queued"}) > {{ dig "thresholds" "queued_seconds" 300 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    3m
  labels:
    severity: |-
      {{ dig "severities" "PodlightTasksStuckInQueued" "warning" $ }}
    service: |-
      podlight
    topic: |-
      scheduler
    audience: |-
      platform
  annotations:
    summary: |-
      A task of {{"{{"}} $labels.install }} has been queued for {{"{{"}} $value | humanizeDuration }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-scheduler?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=8") }}#podlighttasksstuckinqueued
{{- end }}
{{- if not (has "PodlightDagStartedLate" $.disabled) }}
- alert: |-
    PodlightDagStartedLate
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "schedule_delay_seconds" }}((max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}}) unless max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}}) == max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}} offset 30m)) > {{ dig "schedule_delay_seconds" (dig "thresholds" "schedule_delay_seconds" 300 $) $own | float64 | printf "%.15g" }} unless max by (cluster, install, dag_id) (podlight_dag_backlog_runs{cluster={{ quote $.cluster }}, install={{ quote $install }}, kind="catchup"})) or {{ end }}{{ end }}((max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "schedule_delay_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) unless max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "schedule_delay_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) == max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "schedule_delay_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}} offset 30m)) > {{ dig "thresholds" "schedule_delay_seconds" 300 $ | float64 | printf "%.15g" }} unless max by (cluster, install, dag_id) (podlight_dag_backlog_runs{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "schedule_delay_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, kind="catchup"}))) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    2m
  labels:
    severity: |-
      {{ dig "severities" "PodlightDagStartedLate" "info" $ }}
    service: |-
      podlight
    topic: |-
      scheduler
    audience: |-
      team
  annotations:
    summary: |-
      The latest run of {{"{{"}} $labels.dag_id }} in {{"{{"}} $labels.install }} started {{"{{"}} $value | humanizeDuration }} late.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-scheduler?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-dag_id={{"{{"}} $labels.dag_id | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=9") }}#podlightdagstartedlate
{{- end }}
{{- if not (has "PodlightDagOverdue" $.disabled) }}
- alert: |-
    PodlightDagOverdue
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "overdue_seconds" }}(max by (cluster, install, dag_id) (podlight_dag_overdue_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "overdue_seconds" (dig "thresholds" "overdue_seconds" 900 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(max by (cluster, install, dag_id) (podlight_dag_overdue_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "overdue_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "overdue_seconds" 900 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    5m
  labels:
    severity: |-
      {{ dig "severities" "PodlightDagOverdue" "warning" $ }}
    service: |-
      podlight
    topic: |-
      scheduler
    audience: |-
      team
  annotations:
    summary: |-
      A run of {{"{{"}} $labels.dag_id }} in {{"{{"}} $labels.install }} was due {{"{{"}} $value | humanizeDuration }} ago and has not started.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-scheduler?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-dag_id={{"{{"}} $labels.dag_id | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=10") }}#podlightdagoverdue
{{- end }}
{{- if not (has "PodlightDagImportErrors" $.disabled) }}
- alert: |-
    PodlightDagImportErrors
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "import_errors" }}(max by (cluster, install) (podlight_scheduler_import_errors{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "import_errors" (dig "thresholds" "import_errors" 0 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(max by (cluster, install) (podlight_scheduler_import_errors{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "import_errors" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "import_errors" 0 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    10m
  labels:
    severity: |-
      {{ dig "severities" "PodlightDagImportErrors" "warning" $ }}
    service: |-
      podlight
    topic: |-
      scheduler
    audience: |-
      team
  annotations:
    summary: |-
      DAG files of {{"{{"}} $labels.install }} fail to import: {{"{{"}} $value | humanize }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-scheduler?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=11") }}#podlightdagimporterrors
{{- end }}
{{- if not (has "PodlightPoolStarved" $.disabled) }}
- alert: |-
    PodlightPoolStarved
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "pool_waiting_slots" }}(max by (cluster, install, pool) (podlight_pool_waiting_slots{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "pool_waiting_slots" (dig "thresholds" "pool_waiting_slots" 0 $) $own | float64 | printf "%.15g" }} and max by (cluster, install, pool) (max_over_time(podlight_pool_used_slots{cluster={{ quote $.cluster }}, install={{ quote $install }}}[5m])) >= max by (cluster, install, pool) (podlight_pool_slots{cluster={{ quote $.cluster }}, install={{ quote $install }}})) or {{ end }}{{ end }}(max by (cluster, install, pool) (podlight_pool_waiting_slots{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pool_waiting_slots" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "pool_waiting_slots" 0 $ | float64 | printf "%.15g" }} and max by (cluster, install, pool) (max_over_time(podlight_pool_used_slots{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pool_waiting_slots" }}, install!={{ quote $install }}{{ end }}{{ end }}}[5m])) >= max by (cluster, install, pool) (podlight_pool_slots{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pool_waiting_slots" }}, install!={{ quote $install }}{{ end }}{{ end }}}))) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    30m
  labels:
    severity: |-
      {{ dig "severities" "PodlightPoolStarved" "warning" $ }}
    service: |-
      podlight
    topic: |-
      scheduler
    audience: |-
      team
  annotations:
    summary: |-
      The pool {{"{{"}} $labels.pool }} of {{"{{"}} $labels.install }} has been full for 30 minutes. Slots wanted: {{"{{"}} $value | humanize }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-scheduler?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=12") }}#podlightpoolstarved
{{- end }}
{{- if not (has "PodlightConnectionsNearLimit" $.disabled) }}
- alert: |-
    PodlightConnectionsNearLimit
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "connections_ratio" }}(sum by (cluster, install, database) (podlight_database_connections{cluster={{ quote $.cluster }}, install={{ quote $install }}}) / sum by (cluster, install, database) (podlight_database_connection_limit{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "connections_ratio" (dig "thresholds" "connections_ratio" 0.9 $) $own | float64 | printf "%.15g" }} or sum by (cluster, install, database) (podlight_pooler_clients{cluster={{ quote $.cluster }}, install={{ quote $install }}}) / sum by (cluster, install, database) (podlight_pooler_client_limit{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "connections_ratio" (dig "thresholds" "connections_ratio" 0.9 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(sum by (cluster, install, database) (podlight_database_connections{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}}) / sum by (cluster, install, database) (podlight_database_connection_limit{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "connections_ratio" 0.9 $ | float64 | printf "%.15g" }} or sum by (cluster, install, database) (podlight_pooler_clients{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}}) / sum by (cluster, install, database) (podlight_pooler_client_limit{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "connections_ratio" 0.9 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    5m
  labels:
    severity: |-
      {{ dig "severities" "PodlightConnectionsNearLimit" "critical" $ }}
    service: |-
      podlight
    topic: |-
      database
    audience: |-
      platform
  annotations:
    summary: |-
      The database {{"{{"}} $labels.database }} of {{"{{"}} $labels.install }}, or its pooler, is at {{"{{"}} $value | humanizePercentage }} of its connection limit.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-database?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-database={{"{{"}} $labels.database | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=13") }}#podlightconnectionsnearlimit
{{- end }}
{{- if not (has "PodlightConnectionsHeadingForLimit" $.disabled) }}
- alert: |-
    PodlightConnectionsHeadingForLimit
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "connections_horizon_seconds" }}(sum by (cluster, install, database) (podlight_database_connections{cluster={{ quote $.cluster }}, install={{ quote $install }}}) / sum by (cluster, install, database) (podlight_database_connection_limit{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > 0.5 and deriv((sum by (cluster, install, database) (podlight_database_connections{cluster={{ quote $.cluster }}, install={{ quote $install }}}) / sum by (cluster, install, database) (podlight_database_connection_limit{cluster={{ quote $.cluster }}, install={{ quote $install }}}))[10m:1m]) > 0 and predict_linear((sum by (cluster, install, database) (podlight_database_connections{cluster={{ quote $.cluster }}, install={{ quote $install }}}) / sum by (cluster, install, database) (podlight_database_connection_limit{cluster={{ quote $.cluster }}, install={{ quote $install }}}))[30m:1m], {{ dig "connections_horizon_seconds" (dig "thresholds" "connections_horizon_seconds" 3600 $) $own | float64 | printf "%.15g" }}) > 1) or {{ end }}{{ end }}(sum by (cluster, install, database) (podlight_database_connections{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_horizon_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) / sum by (cluster, install, database) (podlight_database_connection_limit{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_horizon_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > 0.5 and deriv((sum by (cluster, install, database) (podlight_database_connections{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_horizon_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) / sum by (cluster, install, database) (podlight_database_connection_limit{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_horizon_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}))[10m:1m]) > 0 and predict_linear((sum by (cluster, install, database) (podlight_database_connections{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_horizon_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) / sum by (cluster, install, database) (podlight_database_connection_limit{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "connections_horizon_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}))[30m:1m], {{ dig "thresholds" "connections_horizon_seconds" 3600 $ | float64 | printf "%.15g" }}) > 1)) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    15m
  labels:
    severity: |-
      {{ dig "severities" "PodlightConnectionsHeadingForLimit" "warning" $ }}
    service: |-
      podlight
    topic: |-
      database
    audience: |-
      platform
  annotations:
    summary: |-
      The database {{"{{"}} $labels.database }} of {{"{{"}} $labels.install }} is at {{"{{"}} $value | humanizePercentage }} of its connection limit, and on course to reach it.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-database?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-database={{"{{"}} $labels.database | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=14") }}#podlightconnectionsheadingforlimit
{{- end }}
{{- if not (has "PodlightPoolerClientsWaiting" $.disabled) }}
- alert: |-
    PodlightPoolerClientsWaiting
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "pooler_wait_seconds" }}(max by (cluster, install, database) (podlight_pooler_longest_wait_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "pooler_wait_seconds" (dig "thresholds" "pooler_wait_seconds" 1 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(max by (cluster, install, database) (podlight_pooler_longest_wait_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pooler_wait_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "pooler_wait_seconds" 1 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    5m
  labels:
    severity: |-
      {{ dig "severities" "PodlightPoolerClientsWaiting" "warning" $ }}
    service: |-
      podlight
    topic: |-
      database
    audience: |-
      platform
  annotations:
    summary: |-
      Clients wait {{"{{"}} $value | humanizeDuration }} at the pooler of the database {{"{{"}} $labels.database }} of {{"{{"}} $labels.install }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-database?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-database={{"{{"}} $labels.database | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=15") }}#podlightpoolerclientswaiting
{{- end }}
{{- if not (has "PodlightDataSourceDown" $.disabled) }}
- alert: |-
    PodlightDataSourceDown
  expr: |-
    ((min by (cluster, install, database) (podlight_database_up{cluster={{ quote $.cluster }}}) == 0)) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    5m
  labels:
    severity: |-
      {{ dig "severities" "PodlightDataSourceDown" "warning" $ }}
    service: |-
      podlight
    topic: |-
      database
    audience: |-
      platform
  annotations:
    summary: |-
      The exporter cannot read the database {{"{{"}} $labels.database }} of {{"{{"}} $labels.install }}, or its pooler, so their alerts cannot fire.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-database?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}&var-database={{"{{"}} $labels.database | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=16") }}#podlightdatasourcedown
{{- end }}
{{- if not (has "PodlightLogLinesLost" $.disabled) }}
- alert: |-
    PodlightLogLinesLost
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "lost_lines" }}(round(sum by (cluster, install, store, reason) ((podlight_agent_lines_lost_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, store!="facts"} unless last_over_time(podlight_agent_lines_lost_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, store!="facts"}[1h] offset 15m)) or increase(podlight_agent_lines_lost_total{cluster={{ quote $.cluster }}, install={{ quote $install }}, store!="facts"}[15m]))) > {{ dig "lost_lines" (dig "thresholds" "lost_lines" 0 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(round(sum by (cluster, install, store, reason) ((podlight_agent_lines_lost_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "lost_lines" }}, install!={{ quote $install }}{{ end }}{{ end }}, store!="facts"} unless last_over_time(podlight_agent_lines_lost_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "lost_lines" }}, install!={{ quote $install }}{{ end }}{{ end }}, store!="facts"}[1h] offset 15m)) or increase(podlight_agent_lines_lost_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "lost_lines" }}, install!={{ quote $install }}{{ end }}{{ end }}, store!="facts"}[15m]))) > {{ dig "thresholds" "lost_lines" 0 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])) or on (cluster, install) group by (cluster, install) (last_over_time(podlight_agent_lines_lost_total[1h])))
  for: |-
    0s
  labels:
    severity: |-
      {{ dig "severities" "PodlightLogLinesLost" "critical" $ }}
    service: |-
      podlight
    topic: |-
      logs
    audience: |-
      platform
  annotations:
    summary: |-
      Lines of {{"{{"}} $labels.install }} will never reach {{"{{"}} $labels.store }} ({{"{{"}} $labels.reason }}): about {{"{{"}} $value | humanize }} in 15 minutes.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=17") }}#podlightloglineslost
{{- end }}
{{- if not (has "PodlightLogsHaveGaps" $.disabled) }}
- alert: |-
    PodlightLogsHaveGaps
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "log_gaps" }}(round(sum by (cluster, install) ((podlight_agent_gaps_total{cluster={{ quote $.cluster }}, install={{ quote $install }}} unless last_over_time(podlight_agent_gaps_total{cluster={{ quote $.cluster }}, install={{ quote $install }}}[1h] offset 15m)) or increase(podlight_agent_gaps_total{cluster={{ quote $.cluster }}, install={{ quote $install }}}[15m]))) > {{ dig "log_gaps" (dig "thresholds" "log_gaps" 0 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(round(sum by (cluster, install) ((podlight_agent_gaps_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "log_gaps" }}, install!={{ quote $install }}{{ end }}{{ end }}} unless last_over_time(podlight_agent_gaps_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "log_gaps" }}, install!={{ quote $install }}{{ end }}{{ end }}}[1h] offset 15m)) or increase(podlight_agent_gaps_total{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "log_gaps" }}, install!={{ quote $install }}{{ end }}{{ end }}}[15m]))) > {{ dig "thresholds" "log_gaps" 0 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])) or on (cluster, install) group by (cluster, install) (last_over_time(podlight_agent_gaps_total[1h])))
  for: |-
    0s
  labels:
    severity: |-
      {{ dig "severities" "PodlightLogsHaveGaps" "warning" $ }}
    service: |-
      podlight
    topic: |-
      logs
    audience: |-
      platform
  annotations:
    summary: |-
      Log files of {{"{{"}} $labels.install }} were deleted before an agent read them.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=18") }}#podlightlogshavegaps
{{- end }}
{{- if not (has "PodlightShippingLags" $.disabled) }}
- alert: |-
    PodlightShippingLags
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "lag_seconds" }}(max by (cluster, install, store) (podlight_agent_lag_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}, store!="facts"}) > {{ dig "lag_seconds" (dig "thresholds" "lag_seconds" 300 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(max by (cluster, install, store) (podlight_agent_lag_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "lag_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, store!="facts"}) > {{ dig "thresholds" "lag_seconds" 300 $ | float64 | printf "%.15g" }})) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])) or on (cluster, install) group by (cluster, install) (last_over_time(podlight_agent_lag_seconds[1h])))
  for: |-
    5m
  labels:
    severity: |-
      {{ dig "severities" "PodlightShippingLags" "critical" $ }}
    service: |-
      podlight
    topic: |-
      logs
    audience: |-
      platform
  annotations:
    summary: |-
      Lines of {{"{{"}} $labels.install }} have waited {{"{{"}} $value | humanizeDuration }} for {{"{{"}} $labels.store }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=19") }}#podlightshippinglags
{{- end }}
{{- if not (has "PodlightSpoolFilling" $.disabled) }}
- alert: |-
    PodlightSpoolFilling
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "spool_ratio" }}(max by (cluster) (sum without (install, store) (podlight_agent_spool_bytes{cluster={{ quote $.cluster }}, install={{ quote $install }}}) / podlight_agent_spool_limit_bytes{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "spool_ratio" (dig "thresholds" "spool_ratio" 0.7 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}(max by (cluster) (sum without (install, store) (podlight_agent_spool_bytes{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "spool_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}}) / podlight_agent_spool_limit_bytes{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "spool_ratio" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "spool_ratio" 0.7 $ | float64 | printf "%.15g" }}))
  for: |-
    2m
  labels:
    severity: |-
      {{ dig "severities" "PodlightSpoolFilling" "warning" $ }}
    service: |-
      podlight
    topic: |-
      logs
    audience: |-
      platform
  annotations:
    summary: |-
      The fullest spool in cluster {{"{{"}} $labels.cluster }} is at {{"{{"}} $value | humanizePercentage }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=20") }}#podlightspoolfilling
{{- end }}
{{- if not (has "PodlightAgentMissing" $.disabled) }}
- alert: |-
    PodlightAgentMissing
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "missing_agents" }}((max by (cluster) (podlight_exporter_nodes{cluster={{ quote $.cluster }}, install={{ quote $install }}}) or count by (cluster) (podlight_exporter_info{cluster={{ quote $.cluster }}, install={{ quote $install }}}) ^ 0) - (count by (cluster) (podlight_agent_spool_limit_bytes{cluster={{ quote $.cluster }}, install={{ quote $install }}}) or 0 * count by (cluster) (podlight_exporter_info{cluster={{ quote $.cluster }}, install={{ quote $install }}})) > {{ dig "missing_agents" (dig "thresholds" "missing_agents" 0 $) $own | float64 | printf "%.15g" }}) or {{ end }}{{ end }}((max by (cluster) (podlight_exporter_nodes{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "missing_agents" }}, install!={{ quote $install }}{{ end }}{{ end }}}) or count by (cluster) (podlight_exporter_info{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "missing_agents" }}, install!={{ quote $install }}{{ end }}{{ end }}}) ^ 0) - (count by (cluster) (podlight_agent_spool_limit_bytes{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "missing_agents" }}, install!={{ quote $install }}{{ end }}{{ end }}}) or 0 * count by (cluster) (podlight_exporter_info{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "missing_agents" }}, install!={{ quote $install }}{{ end }}{{ end }}})) > {{ dig "thresholds" "missing_agents" 0 $ | float64 | printf "%.15g" }}))
  for: |-
    15m
  labels:
    severity: |-
      {{ dig "severities" "PodlightAgentMissing" "critical" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      Nodes of cluster {{"{{"}} $labels.cluster }} with no agent that Prometheus can reach: {{"{{"}} $value | humanize }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=21") }}#podlightagentmissing
{{- end }}
{{- if not (has "PodlightAgentImpaired" $.disabled) }}
- alert: |-
    PodlightAgentImpaired
  expr: |-
    ((count by (cluster, cause) (podlight_agent_problem{cluster={{ quote $.cluster }}} > 0 or label_replace(podlight_agent_cgroups_readable{cluster={{ quote $.cluster }}} == 0, "cause", "cgroups", "", "") or label_replace(podlight_agent_logs{cluster={{ quote $.cluster }}, state="unreadable"} > 0, "cause", "unreadable", "", ""))))
  for: |-
    15m
  labels:
    severity: |-
      {{ dig "severities" "PodlightAgentImpaired" "warning" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      Agents of cluster {{"{{"}} $labels.cluster }} with the problem {{"{{"}} $labels.cause }}: {{"{{"}} $value | humanize }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=22") }}#podlightagentimpaired
{{- end }}
{{- if not (has "PodlightExporterMissing" $.disabled) }}
- alert: |-
    PodlightExporterMissing
  expr: |-
    ((((count by (cluster) (podlight_agent_spool_limit_bytes{cluster={{ quote $.cluster }}}) or group by (cluster) (last_over_time(podlight_exporter_info{cluster={{ quote $.cluster }}}[1h]))) unless count by (cluster) (podlight_exporter_info{cluster={{ quote $.cluster }}})) or on () absent(podlight_exporter_info{cluster={{ quote $.cluster }}})))
  for: |-
    10m
  labels:
    severity: |-
      {{ dig "severities" "PodlightExporterMissing" "critical" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      Prometheus reaches no exporter in cluster {{"{{"}} $labels.cluster }}, so most other alerts cannot fire.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=23") }}#podlightexportermissing
{{- end }}
{{- if not (has "PodlightExporterImpaired" $.disabled) }}
- alert: |-
    PodlightExporterImpaired
  expr: |-
    ((count by (cluster, cause) (label_replace(podlight_exporter_watch_up{cluster={{ quote $.cluster }}} == 0, "cause", "kubernetes", "", "") or label_replace(podlight_outbox_oldest_seconds{cluster={{ quote $.cluster }}} > 900, "cause", "outbox", "", "") or label_replace(increase(podlight_exporter_watch_skipped_total{cluster={{ quote $.cluster }}}[5m]) > 0, "cause", "skipped", "", "") or label_replace(increase(podlight_exporter_errors_total{cluster={{ quote $.cluster }}}[5m]) > 0, "cause", "errors", "", ""))))
  for: |-
    15m
  labels:
    severity: |-
      {{ dig "severities" "PodlightExporterImpaired" "warning" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      The exporter of cluster {{"{{"}} $labels.cluster }} has the problem {{"{{"}} $labels.cause }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=24") }}#podlightexporterimpaired
{{- end }}
{{- if not (has "PodlightFactsDelayed" $.disabled) }}
- alert: |-
    PodlightFactsDelayed
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "facts_lag_seconds" }}(max by (cluster) (podlight_agent_lag_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}, store="facts"} or podlight_exporter_inbox_oldest_seconds{cluster={{ quote $.cluster }}, install={{ quote $install }}}) > {{ dig "facts_lag_seconds" (dig "thresholds" "facts_lag_seconds" 300 $) $own | float64 | printf "%.15g" }} and count by (cluster) (podlight_exporter_info{cluster={{ quote $.cluster }}, install={{ quote $install }}})) or {{ end }}{{ end }}(max by (cluster) (podlight_agent_lag_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "facts_lag_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}, store="facts"} or podlight_exporter_inbox_oldest_seconds{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "facts_lag_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}}) > {{ dig "thresholds" "facts_lag_seconds" 300 $ | float64 | printf "%.15g" }} and count by (cluster) (podlight_exporter_info{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "facts_lag_seconds" }}, install!={{ quote $install }}{{ end }}{{ end }}})))
  for: |-
    5m
  labels:
    severity: |-
      {{ dig "severities" "PodlightFactsDelayed" "warning" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      Facts have waited {{"{{"}} $value | humanizeDuration }} for the exporter of cluster {{"{{"}} $labels.cluster }}, although it runs.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=25") }}#podlightfactsdelayed
{{- end }}
{{- if not (has "PodlightPluginMissing" $.disabled) }}
- alert: |-
    PodlightPluginMissing
  expr: |-
    ((max by (cluster, install) (podlight_plugin_active{cluster={{ quote $.cluster }}}) == 0)) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
  for: |-
    15m
  labels:
    severity: |-
      {{ dig "severities" "PodlightPluginMissing" "warning" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      team
  annotations:
    summary: |-
      The task pods of {{"{{"}} $labels.install }} run without Podlight's plugin.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}&var-install={{"{{"}} $labels.install | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=26") }}#podlightpluginmissing
{{- end }}
{{- if not (has "PodlightAgentErrors" $.disabled) }}
- alert: |-
    PodlightAgentErrors
  expr: |-
    ((round(sum by (cluster, source) ((podlight_agent_errors_total{cluster={{ quote $.cluster }}} unless last_over_time(podlight_agent_errors_total{cluster={{ quote $.cluster }}}[1h] offset 15m)) or increase(podlight_agent_errors_total{cluster={{ quote $.cluster }}}[15m]))) > 0))
  for: |-
    0s
  labels:
    severity: |-
      {{ dig "severities" "PodlightAgentErrors" "warning" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      Agents of cluster {{"{{"}} $labels.cluster }} failed to handle a {{"{{"}} $labels.source }}: about {{"{{"}} $value | humanize }} errors in 15 minutes.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=27") }}#podlightagenterrors
{{- end }}
{{- if not (has "PodlightConsumerLags" $.disabled) }}
- alert: |-
    PodlightConsumerLags
  expr: |-
    ({{ range $install, $own := $.installs }}{{ if pick $own "pending_events" }}(max by (cluster, consumer) (podlight_exporter_events{cluster={{ quote $.cluster }}, install={{ quote $install }}, state="pending"} > {{ dig "pending_events" (dig "thresholds" "pending_events" 10000 $) $own | float64 | printf "%.15g" }} or podlight_exporter_events{cluster={{ quote $.cluster }}, install={{ quote $install }}, state="pending"} and min_over_time(podlight_exporter_events{cluster={{ quote $.cluster }}, install={{ quote $install }}, state="pending"}[10m]) > 0 and resets(podlight_exporter_events{cluster={{ quote $.cluster }}, install={{ quote $install }}, state="pending"}[10m]) == 0)) or {{ end }}{{ end }}(max by (cluster, consumer) (podlight_exporter_events{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pending_events" }}, install!={{ quote $install }}{{ end }}{{ end }}, state="pending"} > {{ dig "thresholds" "pending_events" 10000 $ | float64 | printf "%.15g" }} or podlight_exporter_events{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pending_events" }}, install!={{ quote $install }}{{ end }}{{ end }}, state="pending"} and min_over_time(podlight_exporter_events{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pending_events" }}, install!={{ quote $install }}{{ end }}{{ end }}, state="pending"}[10m]) > 0 and resets(podlight_exporter_events{cluster={{ quote $.cluster }}{{ range $install, $own := $.installs }}{{ if pick $own "pending_events" }}, install!={{ quote $install }}{{ end }}{{ end }}, state="pending"}[10m]) == 0)))
  for: |-
    15m
  labels:
    severity: |-
      {{ dig "severities" "PodlightConsumerLags" "warning" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      The {{"{{"}} $labels.consumer }} consumer of cluster {{"{{"}} $labels.cluster }} is {{"{{"}} $value | humanize }} events behind.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=28") }}#podlightconsumerlags
{{- end }}
{{- if not (has "PodlightEventsSetAside" $.disabled) }}
- alert: |-
    PodlightEventsSetAside
  expr: |-
    ((max by (cluster, consumer) (podlight_exporter_events{cluster={{ quote $.cluster }}, state="set_aside"}) > 0))
  for: |-
    15m
  labels:
    severity: |-
      {{ dig "severities" "PodlightEventsSetAside" "warning" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      Events that the {{"{{"}} $labels.consumer }} consumer of cluster {{"{{"}} $labels.cluster }} keeps failing on: {{"{{"}} $value | humanize }}.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=29") }}#podlighteventssetaside
{{- end }}
{{- if not (has "PodlightMessagesRefused" $.disabled) }}
- alert: |-
    PodlightMessagesRefused
  expr: |-
    ((round(sum by (cluster, channel) ((podlight_outbox_refused_total{cluster={{ quote $.cluster }}} unless last_over_time(podlight_outbox_refused_total{cluster={{ quote $.cluster }}}[1h] offset 15m)) or increase(podlight_outbox_refused_total{cluster={{ quote $.cluster }}}[15m]))) > 0))
  for: |-
    0s
  labels:
    severity: |-
      {{ dig "severities" "PodlightMessagesRefused" "warning" $ }}
    service: |-
      podlight
    topic: |-
      podlight
    audience: |-
      platform
  annotations:
    summary: |-
      Messages of cluster {{"{{"}} $labels.cluster }} ({{"{{"}} $labels.channel }}) were refused and set aside: about {{"{{"}} $value | humanize }} in 15 minutes.
    dashboard_url: |-
      {{ $.grafana }}/d/podlight-pipeline?var-cluster={{"{{"}} $labels.cluster | urlquery }}
    runbook_url: |-
      {{ $.runbookUrl | default (print $.grafana "/d/podlight-runbooks?viewPanel=30") }}#podlightmessagesrefused
{{- end }}
{{- end -}}
