groups:
- name: podlight
  interval: 60s
  rules:
  - alert: PodlightTaskOOMKilled
    expr: ((sum by (cluster, install, dag_id, task_id) ((max by (cluster, install, dag_id, task_id) (podlight_task_oom_kills_total{cluster!=""})
      or max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_oom_kills_total{cluster!=""}[30m])))
      - min by (cluster, install, dag_id, task_id) (min_over_time(podlight_task_oom_kills_total{cluster!=""}[30m])))
      > 0)) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster,
      install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team)
      (last_over_time(podlight_install_info[6h])))
    for: 0s
    labels:
      severity: warning
      service: podlight
      topic: tasks
      audience: team
    annotations:
      summary: '{{ $labels.dag_id }}.{{ $labels.task_id }} in {{ $labels.install }} ran out of memory
        in the last 30 minutes.'
      dashboard_url: /d/podlight-task?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install
        | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}&var-task_id={{ $labels.task_id | urlquery
        }}
      runbook_url: /d/podlight-runbooks?viewPanel=1#podlighttaskoomkilled
  - alert: PodlightTaskMemoryNearLimit
    expr: ((max by (cluster, install, dag_id, task_id) (podlight_task_peak_memory_bytes{cluster!="", dag_id!="__other__"})
      / (max by (cluster, install, dag_id, task_id) (podlight_task_memory_limit_bytes{cluster!="", dag_id!="__other__"})
      > 0) > 0.9 and (max by (cluster, install, dag_id, task_id) (podlight_task_running{cluster!="", dag_id!="__other__"})
      or max by (cluster, install, dag_id, task_id) (podlight_task_last_ended_timestamp_seconds{cluster!="",
      dag_id!="__other__"}) > time() - 1800))) * on (cluster, install) group_left (team) topk by (cluster,
      install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install)
      group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 0s
    labels:
      severity: warning
      service: podlight
      topic: tasks
      audience: team
    annotations:
      summary: '{{ $labels.dag_id }}.{{ $labels.task_id }} in {{ $labels.install }} reached {{ $value
        | humanizePercentage }} of its memory limit.'
      dashboard_url: /d/podlight-task?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install
        | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}&var-task_id={{ $labels.task_id | urlquery
        }}
      runbook_url: /d/podlight-runbooks?viewPanel=2#podlighttaskmemorynearlimit
  - alert: PodlightTaskThrottled
    expr: ((max by (cluster, install, dag_id, task_id) (podlight_task_throttled_ratio{cluster!="", dag_id!="__other__"})
      > 0.5 and (max by (cluster, install, dag_id, task_id) (podlight_task_running{cluster!="", dag_id!="__other__"})
      or max by (cluster, install, dag_id, task_id) (podlight_task_last_ended_timestamp_seconds{cluster!="",
      dag_id!="__other__"}) > time() - 1800) and (max by (cluster, install, dag_id, task_id) (podlight_task_running_seconds{cluster!="",
      dag_id!="__other__"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_duration_seconds{cluster!="",
      dag_id!="__other__"})) > 300)) * on (cluster, install) group_left (team) topk by (cluster, install)
      (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by
      (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 0s
    labels:
      severity: info
      service: podlight
      topic: tasks
      audience: team
    annotations:
      summary: '{{ $labels.dag_id }}.{{ $labels.task_id }} in {{ $labels.install }} was throttled by its
        CPU limit {{ $value | humanizePercentage }} of the time.'
      dashboard_url: /d/podlight-task?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install
        | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}&var-task_id={{ $labels.task_id | urlquery
        }}
      runbook_url: /d/podlight-runbooks?viewPanel=3#podlighttaskthrottled
  - alert: PodlightTaskSlow
    expr: (((max by (cluster, install, dag_id, task_id) (podlight_task_running_seconds{cluster!="", dag_id!="__other__"})
      > 600) > 3 * (max by (cluster, install, dag_id, task_id) (podlight_task_duration_seconds_total{cluster!="",
      dag_id!="__other__"}) - max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_duration_seconds_total{cluster!="",
      dag_id!="__other__"}[10m] offset 7d)) >= 0 or max by (cluster, install, dag_id, task_id) (podlight_task_duration_seconds_total{cluster!="",
      dag_id!="__other__"})) / ((max by (cluster, install, dag_id, task_id) (podlight_task_attempts_total{cluster!="",
      dag_id!="__other__", state="success"}) - max by (cluster, install, dag_id, task_id) (last_over_time(podlight_task_attempts_total{cluster!="",
      dag_id!="__other__", state="success"}[10m] offset 7d)) >= 0 or max by (cluster, install, dag_id,
      task_id) (podlight_task_attempts_total{cluster!="", dag_id!="__other__", state="success"})) >= 3)))
      * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install,
      team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 0s
    labels:
      severity: warning
      service: podlight
      topic: tasks
      audience: team
    annotations:
      summary: '{{ $labels.dag_id }}.{{ $labels.task_id }} in {{ $labels.install }} has run for {{ $value
        | humanizeDuration }}, far longer than usual.'
      dashboard_url: /d/podlight-task?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install
        | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}&var-task_id={{ $labels.task_id | urlquery
        }}
      runbook_url: /d/podlight-runbooks?viewPanel=4#podlighttaskslow
  - alert: PodlightFailuresSpiking
    expr: (((sum by (cluster, install) ((max by (cluster, install, state) (podlight_attempts_total{cluster!="",
      state="failed"}) or max by (cluster, install, state) (last_over_time(podlight_attempts_total{cluster!="",
      state="failed"}[15m]))) - min by (cluster, install, state) (min_over_time(podlight_attempts_total{cluster!="",
      state="failed"}[15m]))) >= 5) / sum by (cluster, install) ((max by (cluster, install, state) (podlight_attempts_total{cluster!="",
      state=~"failed|success"}) or max by (cluster, install, state) (last_over_time(podlight_attempts_total{cluster!="",
      state=~"failed|success"}[15m]))) - min by (cluster, install, state) (min_over_time(podlight_attempts_total{cluster!="",
      state=~"failed|success"}[15m]))) > 0.25)) * on (cluster, install) group_left (team) topk by (cluster,
      install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install)
      group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 2m
    labels:
      severity: warning
      service: podlight
      topic: tasks
      audience: team
    annotations:
      summary: '{{ $value | humanizePercentage }} of the attempts in {{ $labels.install }} failed in the
        last 15 minutes.'
      dashboard_url: /d/podlight-overview?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=5#podlightfailuresspiking
  - alert: PodlightPodsPending
    expr: ((max by (cluster, install) (podlight_oldest_pending_pod_seconds{cluster!=""}) > 300)) * on
      (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install,
      team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 2m
    labels:
      severity: warning
      service: podlight
      topic: scheduler
      audience: platform
    annotations:
      summary: A task pod of {{ $labels.install }} has been pending for {{ $value | humanizeDuration }}.
      dashboard_url: /d/podlight-capacity?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=6#podlightpodspending
  - alert: PodlightSchedulerSilent
    expr: ((min by (cluster, install) (podlight_scheduler_heartbeat_age_seconds{cluster!=""}) > 120))
      * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install,
      team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 3m
    labels:
      severity: critical
      service: podlight
      topic: scheduler
      audience: platform
    annotations:
      summary: No scheduler of {{ $labels.install }} has sent a heartbeat for {{ $value | humanizeDuration
        }}.
      dashboard_url: /d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=7#podlightschedulersilent
  - alert: PodlightTasksStuckInQueued
    expr: ((max by (cluster, install) (podlight_scheduler_oldest_waiting_seconds{cluster!="", state="queued"})
      > 300)) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster,
      install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team)
      (last_over_time(podlight_install_info[6h])))
    for: 3m
    labels:
      severity: warning
      service: podlight
      topic: scheduler
      audience: platform
    annotations:
      summary: A task of {{ $labels.install }} has been queued for {{ $value | humanizeDuration }}.
      dashboard_url: /d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=8#podlighttasksstuckinqueued
  - alert: PodlightDagStartedLate
    expr: (((max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{cluster!=""}) unless
      max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{cluster!=""}) == max by (cluster,
      install, dag_id) (podlight_dag_schedule_delay_seconds{cluster!=""} offset 30m)) > 300 unless max
      by (cluster, install, dag_id) (podlight_dag_backlog_runs{cluster!="", kind="catchup"}))) * on (cluster,
      install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info)
      or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 2m
    labels:
      severity: info
      service: podlight
      topic: scheduler
      audience: team
    annotations:
      summary: The latest run of {{ $labels.dag_id }} in {{ $labels.install }} started {{ $value | humanizeDuration
        }} late.
      dashboard_url: /d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=9#podlightdagstartedlate
  - alert: PodlightDagOverdue
    expr: ((max by (cluster, install, dag_id) (podlight_dag_overdue_seconds{cluster!=""}) > 900)) * on
      (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install,
      team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 5m
    labels:
      severity: warning
      service: podlight
      topic: scheduler
      audience: team
    annotations:
      summary: A run of {{ $labels.dag_id }} in {{ $labels.install }} was due {{ $value | humanizeDuration
        }} ago and has not started.
      dashboard_url: /d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=10#podlightdagoverdue
  - alert: PodlightDagImportErrors
    expr: ((max by (cluster, install) (podlight_scheduler_import_errors{cluster!=""}) > 0)) * on (cluster,
      install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info)
      or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 10m
    labels:
      severity: warning
      service: podlight
      topic: scheduler
      audience: team
    annotations:
      summary: 'DAG files of {{ $labels.install }} fail to import: {{ $value | humanize }}.'
      dashboard_url: /d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=11#podlightdagimporterrors
  - alert: PodlightPoolStarved
    expr: ((max by (cluster, install, pool) (podlight_pool_waiting_slots{cluster!=""}) > 0 and max by
      (cluster, install, pool) (max_over_time(podlight_pool_used_slots{cluster!=""}[5m])) >= max by (cluster,
      install, pool) (podlight_pool_slots{cluster!=""}))) * on (cluster, install) group_left (team) topk
      by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster,
      install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 30m
    labels:
      severity: warning
      service: podlight
      topic: scheduler
      audience: team
    annotations:
      summary: 'The pool {{ $labels.pool }} of {{ $labels.install }} has been full for 30 minutes. Slots
        wanted: {{ $value | humanize }}.'
      dashboard_url: /d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=12#podlightpoolstarved
  - alert: PodlightConnectionsNearLimit
    expr: ((sum by (cluster, install, database) (podlight_database_connections{cluster!=""}) / sum by
      (cluster, install, database) (podlight_database_connection_limit{cluster!=""}) > 0.9 or sum by (cluster,
      install, database) (podlight_pooler_clients{cluster!=""}) / sum by (cluster, install, database)
      (podlight_pooler_client_limit{cluster!=""}) > 0.9)) * on (cluster, install) group_left (team) topk
      by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster,
      install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 5m
    labels:
      severity: critical
      service: podlight
      topic: database
      audience: platform
    annotations:
      summary: The database {{ $labels.database }} of {{ $labels.install }}, or its pooler, is at {{ $value
        | humanizePercentage }} of its connection limit.
      dashboard_url: /d/podlight-database?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}&var-database={{ $labels.database | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=13#podlightconnectionsnearlimit
  - alert: PodlightConnectionsHeadingForLimit
    expr: ((sum by (cluster, install, database) (podlight_database_connections{cluster!=""}) / sum by
      (cluster, install, database) (podlight_database_connection_limit{cluster!=""}) > 0.5 and deriv((sum
      by (cluster, install, database) (podlight_database_connections{cluster!=""}) / sum by (cluster,
      install, database) (podlight_database_connection_limit{cluster!=""}))[10m:1m]) > 0 and predict_linear((sum
      by (cluster, install, database) (podlight_database_connections{cluster!=""}) / sum by (cluster,
      install, database) (podlight_database_connection_limit{cluster!=""}))[30m:1m], 3600) > 1)) * on
      (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install,
      team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 15m
    labels:
      severity: warning
      service: podlight
      topic: database
      audience: platform
    annotations:
      summary: The database {{ $labels.database }} of {{ $labels.install }} is at {{ $value | humanizePercentage
        }} of its connection limit, and on course to reach it.
      dashboard_url: /d/podlight-database?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}&var-database={{ $labels.database | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=14#podlightconnectionsheadingforlimit
  - alert: PodlightPoolerClientsWaiting
    expr: ((max by (cluster, install, database) (podlight_pooler_longest_wait_seconds{cluster!=""}) >
      1)) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster,
      install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team)
      (last_over_time(podlight_install_info[6h])))
    for: 5m
    labels:
      severity: warning
      service: podlight
      topic: database
      audience: platform
    annotations:
      summary: Clients wait {{ $value | humanizeDuration }} at the pooler of the database {{ $labels.database
        }} of {{ $labels.install }}.
      dashboard_url: /d/podlight-database?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}&var-database={{ $labels.database | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=15#podlightpoolerclientswaiting
  - alert: PodlightDataSourceDown
    expr: ((min by (cluster, install, database) (podlight_database_up{cluster!=""}) == 0)) * on (cluster,
      install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info)
      or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 5m
    labels:
      severity: warning
      service: podlight
      topic: database
      audience: platform
    annotations:
      summary: The exporter cannot read the database {{ $labels.database }} of {{ $labels.install }},
        or its pooler, so their alerts cannot fire.
      dashboard_url: /d/podlight-database?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}&var-database={{ $labels.database | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=16#podlightdatasourcedown
  - alert: PodlightLogLinesLost
    expr: ((round(sum by (cluster, install, store, reason) ((podlight_agent_lines_lost_total{cluster!="",
      store!="facts"} unless last_over_time(podlight_agent_lines_lost_total{cluster!="", store!="facts"}[1h]
      offset 15m)) or increase(podlight_agent_lines_lost_total{cluster!="", store!="facts"}[15m]))) >
      0)) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster,
      install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team)
      (last_over_time(podlight_install_info[6h])) or on (cluster, install) group by (cluster, install)
      (last_over_time(podlight_agent_lines_lost_total[1h])))
    for: 0s
    labels:
      severity: critical
      service: podlight
      topic: logs
      audience: platform
    annotations:
      summary: 'Lines of {{ $labels.install }} will never reach {{ $labels.store }} ({{ $labels.reason
        }}): about {{ $value | humanize }} in 15 minutes.'
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=17#podlightloglineslost
  - alert: PodlightLogsHaveGaps
    expr: ((round(sum by (cluster, install) ((podlight_agent_gaps_total{cluster!=""} unless last_over_time(podlight_agent_gaps_total{cluster!=""}[1h]
      offset 15m)) or increase(podlight_agent_gaps_total{cluster!=""}[15m]))) > 0)) * on (cluster, install)
      group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info)
      or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h]))
      or on (cluster, install) group by (cluster, install) (last_over_time(podlight_agent_gaps_total[1h])))
    for: 0s
    labels:
      severity: warning
      service: podlight
      topic: logs
      audience: platform
    annotations:
      summary: Log files of {{ $labels.install }} were deleted before an agent read them.
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=18#podlightlogshavegaps
  - alert: PodlightShippingLags
    expr: ((max by (cluster, install, store) (podlight_agent_lag_seconds{cluster!="", store!="facts"})
      > 300)) * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster,
      install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team)
      (last_over_time(podlight_install_info[6h])) or on (cluster, install) group by (cluster, install)
      (last_over_time(podlight_agent_lag_seconds[1h])))
    for: 5m
    labels:
      severity: critical
      service: podlight
      topic: logs
      audience: platform
    annotations:
      summary: Lines of {{ $labels.install }} have waited {{ $value | humanizeDuration }} for {{ $labels.store
        }}.
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=19#podlightshippinglags
  - alert: PodlightSpoolFilling
    expr: ((max by (cluster) (sum without (install, store) (podlight_agent_spool_bytes{cluster!=""}) /
      podlight_agent_spool_limit_bytes{cluster!=""}) > 0.7))
    for: 2m
    labels:
      severity: warning
      service: podlight
      topic: logs
      audience: platform
    annotations:
      summary: The fullest spool in cluster {{ $labels.cluster }} is at {{ $value | humanizePercentage
        }}.
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=20#podlightspoolfilling
  - alert: PodlightAgentMissing
    expr: (((max by (cluster) (podlight_exporter_nodes{cluster!=""}) or count by (cluster) (podlight_exporter_info{cluster!=""})
      ^ 0) - (count by (cluster) (podlight_agent_spool_limit_bytes{cluster!=""}) or 0 * count by (cluster)
      (podlight_exporter_info{cluster!=""})) > 0))
    for: 15m
    labels:
      severity: critical
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: 'Nodes of cluster {{ $labels.cluster }} with no agent that Prometheus can reach: {{ $value
        | humanize }}.'
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=21#podlightagentmissing
  - alert: PodlightAgentImpaired
    expr: ((count by (cluster, cause) (podlight_agent_problem{cluster!=""} > 0 or label_replace(podlight_agent_cgroups_readable{cluster!=""}
      == 0, "cause", "cgroups", "", "") or label_replace(podlight_agent_logs{cluster!="", state="unreadable"}
      > 0, "cause", "unreadable", "", ""))))
    for: 15m
    labels:
      severity: warning
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: 'Agents of cluster {{ $labels.cluster }} with the problem {{ $labels.cause }}: {{ $value
        | humanize }}.'
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=22#podlightagentimpaired
  - alert: PodlightExporterMissing
    expr: ((((count by (cluster) (podlight_agent_spool_limit_bytes{cluster!=""}) or group by (cluster)
      (last_over_time(podlight_exporter_info{cluster!=""}[1h]))) unless count by (cluster) (podlight_exporter_info{cluster!=""}))
      or on () absent(podlight_exporter_info{cluster!=""})))
    for: 10m
    labels:
      severity: critical
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: Prometheus reaches no exporter in cluster {{ $labels.cluster }}, so most other alerts cannot
        fire.
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=23#podlightexportermissing
  - alert: PodlightExporterImpaired
    expr: ((count by (cluster, cause) (label_replace(podlight_exporter_watch_up{cluster!=""} == 0, "cause",
      "kubernetes", "", "") or label_replace(podlight_outbox_oldest_seconds{cluster!=""} > 900, "cause",
      "outbox", "", "") or label_replace(increase(podlight_exporter_watch_skipped_total{cluster!=""}[5m])
      > 0, "cause", "skipped", "", "") or label_replace(increase(podlight_exporter_errors_total{cluster!=""}[5m])
      > 0, "cause", "errors", "", ""))))
    for: 15m
    labels:
      severity: warning
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: The exporter of cluster {{ $labels.cluster }} has the problem {{ $labels.cause }}.
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=24#podlightexporterimpaired
  - alert: PodlightFactsDelayed
    expr: ((max by (cluster) (podlight_agent_lag_seconds{cluster!="", store="facts"} or podlight_exporter_inbox_oldest_seconds{cluster!=""})
      > 300 and count by (cluster) (podlight_exporter_info{cluster!=""})))
    for: 5m
    labels:
      severity: warning
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: Facts have waited {{ $value | humanizeDuration }} for the exporter of cluster {{ $labels.cluster
        }}, although it runs.
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=25#podlightfactsdelayed
  - alert: PodlightPluginMissing
    expr: ((max by (cluster, install) (podlight_plugin_active{cluster!=""}) == 0)) * on (cluster, install)
      group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info)
      or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))
    for: 15m
    labels:
      severity: warning
      service: podlight
      topic: podlight
      audience: team
    annotations:
      summary: The task pods of {{ $labels.install }} run without Podlight's plugin.
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}&var-install={{
        $labels.install | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=26#podlightpluginmissing
  - alert: PodlightAgentErrors
    expr: ((round(sum by (cluster, source) ((podlight_agent_errors_total{cluster!=""} unless last_over_time(podlight_agent_errors_total{cluster!=""}[1h]
      offset 15m)) or increase(podlight_agent_errors_total{cluster!=""}[15m]))) > 0))
    for: 0s
    labels:
      severity: warning
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: 'Agents of cluster {{ $labels.cluster }} failed to handle a {{ $labels.source }}: about
        {{ $value | humanize }} errors in 15 minutes.'
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=27#podlightagenterrors
  - alert: PodlightConsumerLags
    expr: ((max by (cluster, consumer) (podlight_exporter_events{cluster!="", state="pending"} > 10000
      or podlight_exporter_events{cluster!="", state="pending"} and min_over_time(podlight_exporter_events{cluster!="",
      state="pending"}[10m]) > 0 and resets(podlight_exporter_events{cluster!="", state="pending"}[10m])
      == 0)))
    for: 15m
    labels:
      severity: warning
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: The {{ $labels.consumer }} consumer of cluster {{ $labels.cluster }} is {{ $value | humanize
        }} events behind.
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=28#podlightconsumerlags
  - alert: PodlightEventsSetAside
    expr: ((max by (cluster, consumer) (podlight_exporter_events{cluster!="", state="set_aside"}) > 0))
    for: 15m
    labels:
      severity: warning
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: 'Events that the {{ $labels.consumer }} consumer of cluster {{ $labels.cluster }} keeps
        failing on: {{ $value | humanize }}.'
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=29#podlighteventssetaside
  - alert: PodlightMessagesRefused
    expr: ((round(sum by (cluster, channel) ((podlight_outbox_refused_total{cluster!=""} unless last_over_time(podlight_outbox_refused_total{cluster!=""}[1h]
      offset 15m)) or increase(podlight_outbox_refused_total{cluster!=""}[15m]))) > 0))
    for: 0s
    labels:
      severity: warning
      service: podlight
      topic: podlight
      audience: platform
    annotations:
      summary: 'Messages of cluster {{ $labels.cluster }} ({{ $labels.channel }}) were refused and set
        aside: about {{ $value | humanize }} in 15 minutes.'
      dashboard_url: /d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}
      runbook_url: /d/podlight-runbooks?viewPanel=30#podlightmessagesrefused
