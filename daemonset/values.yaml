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

# When given, only these are collected. Otherwise each namespace is an install.
#   payments: {namespaces: [payments, payments-jobs], team: finance}
#   search: {splunk: {url: "https://splunk:8088", token_secret: search-hec}}
installs: {}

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
  podLabels: {}
  serviceAccountAnnotations: {}
  # As in a container's spec. A PODLIGHT_... variable overrides the setting of that name.
  env: []
  envFrom: []
  extraVolumes: []
  extraVolumeMounts: []

exporter:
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
  podLabels: {}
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

networkPolicy:
  # Let only Podlight's own pods, and the peers below, connect to the agents and the exporter.
  enabled: false
  # As in a NetworkPolicy. Name your Prometheus here.
  from: []
