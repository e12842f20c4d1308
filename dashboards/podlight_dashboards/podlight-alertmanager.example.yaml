# How to route Podlight's alerts. Copy the route, the receivers and the inhibit rules into your
# Alertmanager's configuration, and put your own addresses in the receivers.
route:
  receiver: platform-chat
  routes:
    - matchers: [service="podlight"]
      receiver: platform-chat
      # One outage affects many installs and fires several alerts, all of one topic.
      group_by: [cluster, topic]
      routes:
        - matchers: [severity="critical"]
          receiver: platform-pager
        - matchers: [audience="team"]
          group_by: [cluster, install, alertname]
          routes:
            # One for each `team` of your installs. The rest go to the platform's chat.
            - matchers: [team="finance"]
              receiver: finance-chat

receivers:
  - name: platform-pager
    pagerduty_configs:
      - routing_key: YOUR-INTEGRATION-KEY
  - name: platform-chat
    slack_configs:
      - api_url: https://hooks.slack.example/platform
        text: &text |-
          {{ range .Alerts }}{{ .Annotations.summary }}
          <{{ .Annotations.runbook_url }}|Runbook> <{{ .Annotations.dashboard_url }}|Dashboard>
          {{ end }}
  - name: finance-chat
    slack_configs:
      - api_url: https://hooks.slack.example/finance
        text: *text

# A cause silences its symptoms.
inhibit_rules:
  - source_matchers: [alertname="PodlightSchedulerSilent"]
    target_matchers:
      - alertname=~"Podlight(DagOverdue|DagStartedLate|TasksStuckInQueued|PoolStarved)"
    equal: [cluster, install]
  - source_matchers: [alertname="PodlightPodsPending"]
    target_matchers: [alertname="PodlightTasksStuckInQueued"]
    equal: [cluster, install]
  - source_matchers: [alertname="PodlightConnectionsNearLimit"]
    target_matchers: [alertname="PodlightConnectionsHeadingForLimit"]
    equal: [cluster, install, database]
  - source_matchers: [alertname="PodlightTaskOOMKilled"]
    target_matchers: [alertname="PodlightTaskMemoryNearLimit"]
    equal: [cluster, install, dag_id, task_id]
  - source_matchers: [alertname="PodlightShippingLags"]
    target_matchers: [alertname="PodlightSpoolFilling"]
    equal: [cluster]
