"""Defines the metrics of the agent's own sampling."""

from podlight.model.metrics import Metric

CGROUPS_READABLE = Metric(
    "podlight_agent_cgroups_readable",
    "gauge",
    "1 if the agent can see the node's pod cgroups. At 0, its pods report no usage.",
)
SAMPLED_PODS = Metric("podlight_agent_sampled_pods", "gauge", "Pods whose usage is being sampled.")
SAMPLING_ERRORS = Metric(
    "podlight_agent_sampling_errors_total",
    "counter",
    "Samples that failed, by what could not be read: `cgroup` or `sockets`.",
    ("source",),
)
SAMPLING_INTERVAL = Metric(
    "podlight_agent_sampling_interval_seconds",
    "gauge",
    "The time between two samples of a pod. It stretches to keep sampling inside its budget.",
)
SAMPLING_CPU = Metric(
    "podlight_agent_sampling_cpu_seconds_total", "counter", "CPU time spent on sampling."
)
