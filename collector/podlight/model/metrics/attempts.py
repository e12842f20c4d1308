"""Defines the metrics of attempts and their pods. Every series also carries `cluster`."""

from podlight.model.metrics import Metric

OTHER = "__other__"
"""The `dag_id` and `task_id` of the tasks beyond an install's cap."""
_SECONDS = (1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 14400, 86400)
_BYTES = tuple(2**power for power in range(26, 37))

_INSTALL = ("install",)
_TASK = ("install", "dag_id", "task_id")

# Each task's totals, advanced when an attempt settles.
TASK_ATTEMPTS = Metric(
    "podlight_task_attempts_total",
    "counter",
    "Attempts that ended, by state: success, failed (retried or not), skipped, stopped, unknown.",
    (*_TASK, "state"),
)
TASK_RETRIES = Metric(
    "podlight_task_retries_total", "counter", "Attempts that ended and were not a first try.", _TASK
)
TASK_OOM_KILLS = Metric(
    "podlight_task_oom_kills_total",
    "counter",
    "Attempts that were killed for lack of memory, or lost a child process to that.",
    _TASK,
)
TASK_DURATION = Metric(
    "podlight_task_duration_seconds_total",
    "counter",
    "The time from start to end of the attempts that ended.",
    _TASK,
)
TASK_STAGE = Metric(
    "podlight_task_stage_seconds_total",
    "counter",
    "Their time by stage: waiting (scheduled, queued, unscheduled), overhead (pull and init, boot, "
    "teardown), execution and deferred (rescheduled too).",
    (*_TASK, "stage"),
)
TASK_CPU = Metric("podlight_task_cpu_seconds_total", "counter", "Their CPU time.", _TASK)

# The greatest figure among the attempts of a task's latest run. It stays until the next run, so
# a task that runs once a day has a value all day.
TASK_LAST_ENDED = Metric(
    "podlight_task_last_ended_timestamp_seconds", "gauge", "When an attempt last ended.", _TASK
)
TASK_LAST_DURATION = Metric(
    "podlight_task_last_duration_seconds",
    "gauge",
    "The longest attempt that ended in the task's latest run.",
    _TASK,
)
TASK_PEAK_MEMORY = Metric(
    "podlight_task_peak_memory_bytes",
    "gauge",
    "The highest peak among the attempts of the task's latest run, running ones included.",
    _TASK,
)
TASK_PEAK_CORES = Metric(
    "podlight_task_peak_cpu_cores",
    "gauge",
    "The most cores that one attempt of the latest run used; its mean where it was not sampled.",
    _TASK,
)
TASK_THROTTLED = Metric(
    "podlight_task_throttled_ratio",
    "gauge",
    "The greatest share of CPU periods in which an attempt of the latest run was throttled.",
    _TASK,
)
TASK_PEAK_CONNECTIONS = Metric(
    "podlight_task_peak_connections",
    "gauge",
    "The most database connections that one attempt of the latest run held.",
    _TASK,
)
TASK_CPU_REQUEST = Metric(
    "podlight_task_cpu_request_cores", "gauge", "The CPU request in the latest run.", _TASK
)
TASK_CPU_LIMIT = Metric(
    "podlight_task_cpu_limit_cores", "gauge", "The CPU limit in the latest run.", _TASK
)
TASK_MEMORY_REQUEST = Metric(
    "podlight_task_memory_request_bytes", "gauge", "The memory request in the latest run.", _TASK
)
TASK_MEMORY_LIMIT = Metric(
    "podlight_task_memory_limit_bytes", "gauge", "The memory limit in the latest run.", _TASK
)

# Present only while the task runs.
TASK_RUNNING = Metric("podlight_task_running", "gauge", "Attempts that are running.", _TASK)
TASK_RUNNING_FOR = Metric(
    "podlight_task_running_seconds", "gauge", "How long the oldest of them has run.", _TASK
)

# Each install's totals.
ATTEMPTS = Metric(
    "podlight_attempts_total", "counter", "Attempts that ended, by state.", (*_INSTALL, "state")
)
FAILURES = Metric(
    "podlight_failures_total", "counter", "Attempts that failed, by cause.", (*_INSTALL, "cause")
)
LOGS = Metric(
    "podlight_attempt_logs_total",
    "counter",
    "Attempts by the state of their log as they settled: complete, empty, shipping, lost, "
    "withheld or unknown.",
    (*_INSTALL, "state"),
)
DURATION = Metric(
    "podlight_attempt_duration_seconds",
    "histogram",
    "From start to end of attempts.",
    _INSTALL,
    _SECONDS,
)
PHASE = Metric(
    "podlight_attempt_phase_seconds",
    "histogram",
    "Attempts' time by phase: run_delay, upstream, scheduled, queued, unscheduled, pull_and_init, "
    "boot, execution, deferred, rescheduled, teardown.",
    (*_INSTALL, "phase"),
    _SECONDS,
)
PEAK_MEMORY = Metric(
    "podlight_attempt_peak_memory_bytes", "histogram", "Attempts' peak memory.", _INSTALL, _BYTES
)
CPU = Metric("podlight_cpu_seconds_total", "counter", "CPU time of attempts that ended.", _INSTALL)
THROTTLED = Metric(
    "podlight_throttled_seconds_total", "counter", "Time that CPU limits held them back.", _INSTALL
)
DISK = Metric(
    "podlight_disk_bytes_total",
    "counter",
    "Their disk traffic: read or written.",
    (*_INSTALL, "direction"),
)
NETWORK = Metric(
    "podlight_network_bytes_total",
    "counter",
    "Their network traffic: received or sent.",
    (*_INSTALL, "direction"),
)
LOG_BYTES = Metric("podlight_log_bytes_total", "counter", "The size of their logs.", _INSTALL)
PODS_CREATED = Metric("podlight_pods_created_total", "counter", "Task pods created.", _INSTALL)
POD_START = Metric(
    "podlight_pod_start_seconds",
    "histogram",
    "From a task pod's creation until its main container ran.",
    _INSTALL,
    _SECONDS,
)

USED_TOTALS: tuple[tuple[str, Metric, tuple[str, ...]], ...] = (
    ("cpu_seconds", TASK_CPU, ()),
    ("cpu_seconds", CPU, ()),
    ("peak_memory_bytes", PEAK_MEMORY, ()),
    ("throttled_seconds", THROTTLED, ()),
    ("disk_read_bytes", DISK, ("read",)),
    ("disk_written_bytes", DISK, ("written",)),
    ("network_received_bytes", NETWORK, ("received",)),
    ("network_sent_bytes", NETWORK, ("sent",)),
)
"""Fields of `Used`, each with the series that it is added to and that series' own labels."""
USED_GAUGES = (
    ("peak_memory_bytes", TASK_PEAK_MEMORY),
    ("throttled_ratio", TASK_THROTTLED),
    ("peak_connections", TASK_PEAK_CONNECTIONS),
)
"""Fields of `Used`, each with the gauge that shows its greatest value in a task's latest run."""

# Each install now.
INSTALL_INFO = Metric(
    "podlight_install_info",
    "gauge",
    "Always 1. Join on `cluster` and `install` for the team, the Airflow address and the stores.",
    (*_INSTALL, "team", "airflow_url", "stores", "splunk_index", "splunk_url", "loki_datasource"),
)
PLUGIN_ACTIVE = Metric(
    "podlight_plugin_active",
    "gauge",
    "0 if the last task pod that ran to its end said nothing through the plugin; 1 if it did.",
    _INSTALL,
)
OPEN = Metric(
    "podlight_open_attempts",
    "gauge",
    "Attempts that have not ended, by state: waiting, running or deferred.",
    (*_INSTALL, "state"),
)
BLOCKED = Metric(
    "podlight_blocked_attempts",
    "gauge",
    "Open attempts that something holds up, by cause: unschedulable, image_pull, missing_volume, "
    "missing_secret, start_error or node_lost.",
    (*_INSTALL, "cause"),
)
PODS = Metric(
    "podlight_pods",
    "gauge",
    "Pods that have not ended, by component (task, scheduler, ...) and phase: Pending or Running.",
    (*_INSTALL, "component", "phase"),
)
OLDEST_PENDING = Metric(
    "podlight_oldest_pending_pod_seconds",
    "gauge",
    "The age of the oldest task pod that is Pending, or 0.",
    _INSTALL,
)
_COMPONENT = (*_INSTALL, "component")
PODS_CPU = Metric("podlight_pods_cpu_cores", "gauge", "Cores that those pods use.", _COMPONENT)
PODS_MEMORY = Metric(
    "podlight_pods_memory_bytes", "gauge", "Anonymous memory that they use.", _COMPONENT
)
PODS_CONNECTIONS = Metric(
    "podlight_pods_connections", "gauge", "Database connections that they hold.", _COMPONENT
)
PODS_CPU_REQUESTED = Metric(
    "podlight_pods_cpu_request_cores", "gauge", "Cores that they hold on nodes.", _COMPONENT
)
PODS_MEMORY_REQUESTED = Metric(
    "podlight_pods_memory_request_bytes", "gauge", "Memory that they hold on nodes.", _COMPONENT
)
TRACKED_TASKS = Metric(
    "podlight_tracked_tasks", "gauge", "Tasks that have series of their own.", _INSTALL
)
TRACKED_TASKS_LIMIT = Metric(
    "podlight_tracked_tasks_limit",
    "gauge",
    "The cap on those. Further tasks count as `__other__`.",
    _INSTALL,
)
