{
  "alerts": [
    {
      "alert": "PodlightTaskOOMKilled",
      "condition": "round(sum by (cluster, install, dag_id, task_id) (increase(podlight_task_oom_kills_total{$scope}[30m]))) > $oom_kills",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "oom_kills": 0
      },
      "lasts": "0s",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "tasks",
        "audience": "team"
      },
      "summary": "{{ $labels.dag_id }}.{{ $labels.task_id }} in {{ $labels.install }} ran out of memory in the last 30 minutes.",
      "dashboard": "/d/podlight-task?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}&var-task_id={{ $labels.task_id | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=1"
    },
    {
      "alert": "PodlightTaskMemoryNearLimit",
      "condition": "max by (cluster, install, dag_id, task_id) (podlight_task_peak_memory_bytes{$scope, dag_id!=\"__other__\"}) / (max by (cluster, install, dag_id, task_id) (podlight_task_memory_limit_bytes{$scope, dag_id!=\"__other__\"}) > 0) > $memory_ratio and (max by (cluster, install, dag_id, task_id) (podlight_task_running{$scope, dag_id!=\"__other__\"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_ended_timestamp_seconds{$scope, dag_id!=\"__other__\"}) > time() - 1800)",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "memory_ratio": 0.9
      },
      "lasts": "0s",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "tasks",
        "audience": "team"
      },
      "summary": "{{ $labels.dag_id }}.{{ $labels.task_id }} in {{ $labels.install }} reached {{ $value | humanizePercentage }} of its memory limit.",
      "dashboard": "/d/podlight-task?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}&var-task_id={{ $labels.task_id | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=2"
    },
    {
      "alert": "PodlightTaskThrottled",
      "condition": "max by (cluster, install, dag_id, task_id) (podlight_task_throttled_ratio{$scope, dag_id!=\"__other__\"}) > $throttled_ratio and (max by (cluster, install, dag_id, task_id) (podlight_task_running{$scope, dag_id!=\"__other__\"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_ended_timestamp_seconds{$scope, dag_id!=\"__other__\"}) > time() - 1800) and (max by (cluster, install, dag_id, task_id) (podlight_task_running_seconds{$scope, dag_id!=\"__other__\"}) or max by (cluster, install, dag_id, task_id) (podlight_task_last_duration_seconds{$scope, dag_id!=\"__other__\"})) > $throttled_min_seconds",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "throttled_ratio": 0.5,
        "throttled_min_seconds": 300
      },
      "lasts": "0s",
      "labels": {
        "severity": "info",
        "service": "podlight",
        "topic": "tasks",
        "audience": "team"
      },
      "summary": "{{ $labels.dag_id }}.{{ $labels.task_id }} in {{ $labels.install }} was held back by its CPU limit {{ $value | humanizePercentage }} of the time.",
      "dashboard": "/d/podlight-task?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}&var-task_id={{ $labels.task_id | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=3"
    },
    {
      "alert": "PodlightTaskSlow",
      "condition": "(max by (cluster, install, dag_id, task_id) (podlight_task_running_seconds{$scope, dag_id!=\"__other__\"}) > $slow_min_seconds) > $slow_factor * max by (cluster, install, dag_id, task_id) (podlight_task_duration_seconds_total{$scope, dag_id!=\"__other__\"} - last_over_time(podlight_task_duration_seconds_total{$scope, dag_id!=\"__other__\"}[10m] offset 7d) >= 0 or podlight_task_duration_seconds_total{$scope, dag_id!=\"__other__\"}) / (max by (cluster, install, dag_id, task_id) (podlight_task_attempts_total{$scope, dag_id!=\"__other__\", state=\"success\"} - last_over_time(podlight_task_attempts_total{$scope, dag_id!=\"__other__\", state=\"success\"}[10m] offset 7d) >= 0 or podlight_task_attempts_total{$scope, dag_id!=\"__other__\", state=\"success\"}) >= 3)",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "slow_factor": 3,
        "slow_min_seconds": 600
      },
      "lasts": "0s",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "tasks",
        "audience": "team"
      },
      "summary": "{{ $labels.dag_id }}.{{ $labels.task_id }} in {{ $labels.install }} has run for {{ $value | humanizeDuration }}, far longer than usual.",
      "dashboard": "/d/podlight-task?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}&var-task_id={{ $labels.task_id | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=4"
    },
    {
      "alert": "PodlightFailuresSpiking",
      "condition": "(round(sum by (cluster, install) (increase(podlight_attempts_total{$scope, state=\"failed\"}[15m]))) >= $failure_min_count) / round(sum by (cluster, install) (increase(podlight_attempts_total{$scope, state=~\"failed|success\"}[15m]))) > $failure_ratio",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "failure_ratio": 0.25,
        "failure_min_count": 5
      },
      "lasts": "2m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "tasks",
        "audience": "team"
      },
      "summary": "{{ $value | humanizePercentage }} of the attempts in {{ $labels.install }} failed in the last 15 minutes.",
      "dashboard": "/d/podlight-overview?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=5"
    },
    {
      "alert": "PodlightPodsPending",
      "condition": "max by (cluster, install) (podlight_oldest_pending_pod_seconds{$scope}) > $pending_seconds",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "pending_seconds": 300
      },
      "lasts": "2m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "scheduler",
        "audience": "platform"
      },
      "summary": "A task pod of {{ $labels.install }} has been pending for {{ $value | humanizeDuration }}.",
      "dashboard": "/d/podlight-capacity?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=6"
    },
    {
      "alert": "PodlightSchedulerSilent",
      "condition": "min by (cluster, install) (podlight_scheduler_heartbeat_age_seconds{$scope}) > $heartbeat_seconds",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "heartbeat_seconds": 120
      },
      "lasts": "3m",
      "labels": {
        "severity": "critical",
        "service": "podlight",
        "topic": "scheduler",
        "audience": "platform"
      },
      "summary": "No scheduler of {{ $labels.install }} has sent a heartbeat for {{ $value | humanizeDuration }}.",
      "dashboard": "/d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=7"
    },
    {
      "alert": "PodlightTasksStuckInQueued",
      "condition": "max by (cluster, install) (podlight_scheduler_oldest_waiting_seconds{$scope, state=\"queued\"}) > $queued_seconds",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "queued_seconds": 300
      },
      "lasts": "3m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "scheduler",
        "audience": "platform"
      },
      "summary": "A task of {{ $labels.install }} has been queued for {{ $value | humanizeDuration }}.",
      "dashboard": "/d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=8"
    },
    {
      "alert": "PodlightDagStartedLate",
      "condition": "max by (cluster, install, dag_id) (podlight_dag_schedule_delay_seconds{$scope} unless podlight_dag_schedule_delay_seconds{$scope} == podlight_dag_schedule_delay_seconds{$scope} offset 30m) > $schedule_delay_seconds unless max by (cluster, install, dag_id) (podlight_dag_backlog_runs{$scope, kind=\"catchup\"})",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "schedule_delay_seconds": 300
      },
      "lasts": "2m",
      "labels": {
        "severity": "info",
        "service": "podlight",
        "topic": "scheduler",
        "audience": "team"
      },
      "summary": "The latest run of {{ $labels.dag_id }} in {{ $labels.install }} started {{ $value | humanizeDuration }} late.",
      "dashboard": "/d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=9"
    },
    {
      "alert": "PodlightDagOverdue",
      "condition": "max by (cluster, install, dag_id) (podlight_dag_overdue_seconds{$scope}) > $overdue_seconds",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "overdue_seconds": 900
      },
      "lasts": "5m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "scheduler",
        "audience": "team"
      },
      "summary": "A run of {{ $labels.dag_id }} in {{ $labels.install }} fell due {{ $value | humanizeDuration }} ago and has not started.",
      "dashboard": "/d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}&var-dag_id={{ $labels.dag_id | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=10"
    },
    {
      "alert": "PodlightDagImportErrors",
      "condition": "max by (cluster, install) (podlight_scheduler_import_errors{$scope}) > $import_errors",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "import_errors": 0
      },
      "lasts": "10m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "scheduler",
        "audience": "team"
      },
      "summary": "DAG files of {{ $labels.install }} fail to import: {{ $value | humanize }}.",
      "dashboard": "/d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=11"
    },
    {
      "alert": "PodlightPoolStarved",
      "condition": "max by (cluster, install, pool) (podlight_pool_waiting_slots{$scope}) > $pool_waiting_slots and max by (cluster, install, pool) (max_over_time(podlight_pool_used_slots{$scope}[5m])) >= max by (cluster, install, pool) (podlight_pool_slots{$scope})",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "pool_waiting_slots": 0
      },
      "lasts": "30m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "scheduler",
        "audience": "team"
      },
      "summary": "The pool {{ $labels.pool }} of {{ $labels.install }} has been full for 30 minutes. Slots wanted: {{ $value | humanize }}.",
      "dashboard": "/d/podlight-scheduler?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=12"
    },
    {
      "alert": "PodlightConnectionsNearLimit",
      "condition": "sum by (cluster, install, database) (podlight_database_connections{$scope}) / sum by (cluster, install, database) (podlight_database_connection_limit{$scope}) > $connections_ratio or sum by (cluster, install, database) (podlight_pooler_clients{$scope}) / sum by (cluster, install, database) (podlight_pooler_client_limit{$scope}) > $connections_ratio",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "connections_ratio": 0.9
      },
      "lasts": "5m",
      "labels": {
        "severity": "critical",
        "service": "podlight",
        "topic": "database",
        "audience": "platform"
      },
      "summary": "The database {{ $labels.database }} of {{ $labels.install }}, or its pooler, is at {{ $value | humanizePercentage }} of its connection limit.",
      "dashboard": "/d/podlight-database?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=13"
    },
    {
      "alert": "PodlightConnectionsHeadingForLimit",
      "condition": "sum by (cluster, install, database) (podlight_database_connections{$scope}) / sum by (cluster, install, database) (podlight_database_connection_limit{$scope}) > 0.5 and deriv((sum by (cluster, install, database) (podlight_database_connections{$scope}) / sum by (cluster, install, database) (podlight_database_connection_limit{$scope}))[10m:1m]) > 0 and predict_linear((sum by (cluster, install, database) (podlight_database_connections{$scope}) / sum by (cluster, install, database) (podlight_database_connection_limit{$scope}))[30m:1m], $connections_horizon_seconds) > 1",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "connections_horizon_seconds": 3600
      },
      "lasts": "15m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "database",
        "audience": "platform"
      },
      "summary": "The database {{ $labels.database }} of {{ $labels.install }} is at {{ $value | humanizePercentage }} of its connection limit, and on course to reach it.",
      "dashboard": "/d/podlight-database?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=14"
    },
    {
      "alert": "PodlightPoolerClientsWaiting",
      "condition": "max by (cluster, install, database) (podlight_pooler_longest_wait_seconds{$scope}) > $pooler_wait_seconds",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {
        "pooler_wait_seconds": 1
      },
      "lasts": "5m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "database",
        "audience": "platform"
      },
      "summary": "Clients wait {{ $value | humanizeDuration }} at the pooler of the database {{ $labels.database }} of {{ $labels.install }}.",
      "dashboard": "/d/podlight-database?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=15"
    },
    {
      "alert": "PodlightDataSourceDown",
      "condition": "min by (cluster, install, database) (podlight_database_up{$scope}) == 0",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {},
      "lasts": "5m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "database",
        "audience": "platform"
      },
      "summary": "The exporter cannot read the database {{ $labels.database }} of {{ $labels.install }}, or its pooler, so their alerts are blind.",
      "dashboard": "/d/podlight-database?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=16"
    },
    {
      "alert": "PodlightLogLinesLost",
      "condition": "round(sum by (cluster, install, store, reason) ((podlight_agent_lines_lost_total{$scope, store!=\"facts\"} unless last_over_time(podlight_agent_lines_lost_total{$scope, store!=\"facts\"}[1h] offset 15m)) or increase(podlight_agent_lines_lost_total{$scope, store!=\"facts\"}[15m]))) > $lost_lines",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])) or on (cluster, install) group by (cluster, install) (last_over_time(podlight_agent_lines_lost_total[1h])))",
      "thresholds": {
        "lost_lines": 0
      },
      "lasts": "0s",
      "labels": {
        "severity": "critical",
        "service": "podlight",
        "topic": "logs",
        "audience": "platform"
      },
      "summary": "Lines of {{ $labels.install }} will never reach {{ $labels.store }} ({{ $labels.reason }}): about {{ $value | humanize }} in 15 minutes.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=17"
    },
    {
      "alert": "PodlightLogsHaveGaps",
      "condition": "round(sum by (cluster, install) ((podlight_agent_gaps_total{$scope} unless last_over_time(podlight_agent_gaps_total{$scope}[1h] offset 15m)) or increase(podlight_agent_gaps_total{$scope}[15m]))) > $log_gaps",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])) or on (cluster, install) group by (cluster, install) (last_over_time(podlight_agent_gaps_total[1h])))",
      "thresholds": {
        "log_gaps": 0
      },
      "lasts": "0s",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "logs",
        "audience": "platform"
      },
      "summary": "Log files of {{ $labels.install }} went before an agent had read them.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=18"
    },
    {
      "alert": "PodlightShippingLags",
      "condition": "max by (cluster, install, store) (podlight_agent_lag_seconds{$scope, store!=\"facts\"}) > $lag_seconds",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])) or on (cluster, install) group by (cluster, install) (last_over_time(podlight_agent_lag_seconds[1h])))",
      "thresholds": {
        "lag_seconds": 300
      },
      "lasts": "5m",
      "labels": {
        "severity": "critical",
        "service": "podlight",
        "topic": "logs",
        "audience": "platform"
      },
      "summary": "Lines of {{ $labels.install }} have waited {{ $value | humanizeDuration }} for {{ $labels.store }}.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=19"
    },
    {
      "alert": "PodlightSpoolFilling",
      "condition": "max by (cluster) (sum without (install, store) (podlight_agent_spool_bytes{$scope}) / podlight_agent_spool_limit_bytes{$scope}) > $spool_ratio",
      "team": "",
      "thresholds": {
        "spool_ratio": 0.7
      },
      "lasts": "2m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "logs",
        "audience": "platform"
      },
      "summary": "The fullest spool in cluster {{ $labels.cluster }} is at {{ $value | humanizePercentage }}.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=20"
    },
    {
      "alert": "PodlightAgentMissing",
      "condition": "(max by (cluster) (podlight_exporter_nodes{$scope}) or count by (cluster) (podlight_exporter_info{$scope}) ^ 0) - (count by (cluster) (podlight_agent_spool_limit_bytes{$scope}) or 0 * count by (cluster) (podlight_exporter_info{$scope})) > $missing_agents",
      "team": "",
      "thresholds": {
        "missing_agents": 0
      },
      "lasts": "15m",
      "labels": {
        "severity": "critical",
        "service": "podlight",
        "topic": "podlight",
        "audience": "platform"
      },
      "summary": "Nodes of cluster {{ $labels.cluster }} with no agent that Prometheus can reach: {{ $value | humanize }}.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=21"
    },
    {
      "alert": "PodlightAgentImpaired",
      "condition": "count by (cluster, cause) (podlight_agent_problem{$scope} > 0 or label_replace(podlight_agent_cgroups_readable{$scope} == 0, \"cause\", \"cgroups\", \"\", \"\") or label_replace(podlight_agent_logs{$scope, state=\"unreadable\"} > 0, \"cause\", \"unreadable\", \"\", \"\"))",
      "team": "",
      "thresholds": {},
      "lasts": "15m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "podlight",
        "audience": "platform"
      },
      "summary": "Agents of cluster {{ $labels.cluster }} with the fault {{ $labels.cause }}: {{ $value | humanize }}.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=22"
    },
    {
      "alert": "PodlightExporterMissing",
      "condition": "((count by (cluster) (podlight_agent_spool_limit_bytes{$scope}) or group by (cluster) (last_over_time(podlight_exporter_info{$scope}[1h]))) unless count by (cluster) (podlight_exporter_info{$scope})) or on () absent(podlight_exporter_info{$scope})",
      "team": "",
      "thresholds": {},
      "lasts": "10m",
      "labels": {
        "severity": "critical",
        "service": "podlight",
        "topic": "podlight",
        "audience": "platform"
      },
      "summary": "Prometheus reaches no exporter in cluster {{ $labels.cluster }}, so most other alerts are blind.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=23"
    },
    {
      "alert": "PodlightExporterImpaired",
      "condition": "count by (cluster, cause) (label_replace(podlight_exporter_watch_up{$scope} == 0, \"cause\", \"kubernetes\", \"\", \"\") or label_replace(podlight_outbox_oldest_seconds{$scope} > 900, \"cause\", \"outbox\", \"\", \"\") or label_replace(increase(podlight_exporter_errors_total{$scope}[5m]) > 0, \"cause\", \"errors\", \"\", \"\"))",
      "team": "",
      "thresholds": {},
      "lasts": "15m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "podlight",
        "audience": "platform"
      },
      "summary": "The exporter of cluster {{ $labels.cluster }} has the fault {{ $labels.cause }}.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=24"
    },
    {
      "alert": "PodlightFactsDelayed",
      "condition": "max by (cluster) (podlight_agent_lag_seconds{$scope, store=\"facts\"}) > $facts_lag_seconds and count by (cluster) (podlight_exporter_info{$scope})",
      "team": "",
      "thresholds": {
        "facts_lag_seconds": 300
      },
      "lasts": "5m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "podlight",
        "audience": "platform"
      },
      "summary": "Facts have waited {{ $value | humanizeDuration }} for the exporter of cluster {{ $labels.cluster }}, although it runs.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=25"
    },
    {
      "alert": "PodlightPluginMissing",
      "condition": "max by (cluster, install) (podlight_plugin_active{$scope}) == 0",
      "team": " * on (cluster, install) group_left (team) topk by (cluster, install) (1, group by (cluster, install, team) (podlight_install_info) or on (cluster, install) group by (cluster, install, team) (last_over_time(podlight_install_info[6h])))",
      "thresholds": {},
      "lasts": "15m",
      "labels": {
        "severity": "warning",
        "service": "podlight",
        "topic": "podlight",
        "audience": "team"
      },
      "summary": "The task pods of {{ $labels.install }} run without Podlight's plugin.",
      "dashboard": "/d/podlight-pipeline?var-cluster={{ $labels.cluster | urlquery }}&var-install={{ $labels.install | urlquery }}",
      "runbook": "/d/podlight-runbooks?viewPanel=26"
    }
  ]
}
