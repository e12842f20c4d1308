# --- Podlight's own settings, under the names that its configuration file uses ---
#
# Anywhere in these, `X_secret: NAME` mounts an existing Secret and sets `X_file`. The Secret's key
# is X (ca.crt, tls.crt and tls.key for ca, cert and key); `NAME/KEY` names another.

# This cluster's name on lines and metrics.
cluster: default

# {url: "http://loki:3100"}, and optionally tenant, username, password_secret, ca_secret, ...
loki: {}

# {url: "https://splunk:8088", token_secret: splunk-hec}, and optionally index, ca_secret, ...
splunk: {}

# {url: "https://otlp.example.com"}, and optionally token_secret, or header_secrets for a vendor's
# key: {DD-API-KEY: NAME/KEY}. Airflow's log view cannot read it.
otlp: {}

# Settings for some installs, by name. Every other namespace is an install of its own.
#   payments: {namespaces: [payments, payments-jobs], team: finance}
#   search: {splunk: {url: "https://splunk:8088", token_secret: search-hec}}
installs: {}

# Collect only these: names from `installs`, or namespaces. Without it, all are collected.
only_installs: []

# Any other setting.
#   agent: {spool_mib: 2048}
#   exporter: {token_secret: podlight-api}
config: {}

# --- How Podlight runs in Kubernetes ---

image:
  repository: podlight
  # Without it, the chart's appVersion.
  tag: ""
  # sha256:...; it outranks the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

fullnameOverride: ""

agent:
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  # Every taint: a node without an agent loses its tasks' logs.
  tolerations:
    - operator: Exists
  # These nodes cannot run a DaemonSet, and a pending pod would stall every upgrade.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  # An existing PriorityClass. Without it, the chart makes one with the highest priority allowed.
  priorityClassName: ""
  # Let the chart's PriorityClass evict other pods, tasks included, to make room for an agent.
  preempt: false
  # How many nodes upgrade at once. On each, the new agent starts before the old one stops.
  maxSurge: 25%
  hostPaths:
    logs: /var/log/pods
    cgroup: /sys/fs/cgroup
    proc: /proc
    # The release gets a folder beneath it, for the spool and the checkpoints.
    state: /var/lib/podlight
  podSecurityContext:
    runAsNonRoot: true
    # No other workload may use this user: the node's /proc opens a user's processes to that user.
    runAsUser: 49464
    runAsGroup: 49464
    fsGroup: 49464
    # Pod logs are readable by group 0 alone.
    supplementalGroups: [0]
    seccompProfile: {type: RuntimeDefault}
  podAnnotations:
    # When a node is scaled down, keep shipping while its tasks end.
    cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    # A mesh proxy would hide who asks for /metrics.
    linkerd.io/inject: disabled
  podLabels:
    sidecar.istio.io/inject: "false"
  serviceAccountAnnotations: {}
  # As in a container's spec. A PODLIGHT_... variable overrides the setting of that name.
  env: []
  envFrom: []
  extraVolumes: []
  extraVolumeMounts: []

exporter:
  # More than one needs PostgreSQL (config.exporter.ledger_url_secret). They divide the installs,
  # use no volume, and get a PodDisruptionBudget.
  replicas: 1
  # Set it in the upgrade that first names PostgreSQL, to copy the SQLite ledger there.
  moveLedger: false
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  persistence:
    # Without a volume, a SQLite ledger is lost with its pod. A PostgreSQL ledger needs none.
    enabled: true
    size: 8Gi
    # Without it, the cluster's default class. SQLite needs block storage, not NFS.
    storageClass: ""
    existingClaim: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 49465
    runAsGroup: 49465
    fsGroup: 49465
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  podAnnotations:
    cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
    linkerd.io/inject: disabled
  podLabels:
    sidecar.istio.io/inject: "false"
  # For AWS Glue on EKS: {eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/NAME"}
  serviceAccountAnnotations: {}
  env: []
  envFrom: []
  extraVolumes: []
  extraVolumeMounts: []

# For the Prometheus Operator. Without it, the pods carry prometheus.io/scrape annotations.
podMonitor:
  enabled: false
  # What your Prometheus selects by. For kube-prometheus-stack: {release: ITS-RELEASE-NAME}.
  labels: {}

# A PrometheusRule with the alerts of docs/runbooks.md.
alerts:
  enabled: false
  # What your Prometheus selects rules by. The PodMonitors' labels are added.
  labels: {}
  # Grafana's address, for links to dashboards and runbooks. Without it, loki.grafana_url.
  grafanaUrl: ""
  # Your own copy of docs/runbooks.md. Without it, alerts link to the Runbooks dashboard.
  runbookUrl: ""
  # The names of alerts to leave out.
  disabled: []
  # By alert: critical, warning or info. Only critical ones are meant to page.
  severities: {}
  # `make dashboards` writes these defaults from the alerts' definitions.
  thresholds:
    oom_kills: 0
    memory_ratio: 0.9
    throttled_ratio: 0.5
    throttled_min_seconds: 300
    slow_factor: 3
    slow_min_seconds: 600
    failure_ratio: 0.25
    failure_min_count: 5
    pending_seconds: 300
    heartbeat_seconds: 120
    queued_seconds: 300
    schedule_delay_seconds: 300
    overdue_seconds: 900
    import_errors: 0
    pool_waiting_slots: 0
    connections_ratio: 0.9
    connections_horizon_seconds: 3600
    pooler_wait_seconds: 1
    lost_lines: 0
    log_gaps: 0
    lag_seconds: 300
    spool_ratio: 0.7
    missing_agents: 0
    facts_lag_seconds: 300
    pending_events: 10000
  # Thresholds for one install.
  #   payments: {queued_seconds: 120, memory_ratio: 0.8}
  installs: {}

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  # Where the sidecar looks. Without it, the release's namespace.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations:
    grafana_folder: Podlight

networkPolicy:
  # Let only Podlight's own pods, and the peers below, connect to the agents and the exporter.
  enabled: false
  # As in a NetworkPolicy. Name your Prometheus here.
  from: []
