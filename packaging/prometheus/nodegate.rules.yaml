# Alerts on the metrics that nodegate writes for node-exporter's textfile collector. Add this file to rule_files.
groups:
  - name: nodegate
    rules:
      # The hosts that get no answer from Rancher: nodes by their health, and joining hosts by what they wait for.
      - record: nodegate:rancher_unreachable
        expr: |
          max by (instance) (
            nodegate_health_check{check="rancher", status="fail"}
            or nodegate_health_check{check="record", status="unknown"}
            or (
              max by (instance) (max_over_time(
                nodegate_reason{reason=~"server-unavailable|api-not-rancher|host-unreachable|proxy-upstream|(dns|tcp|tls|http)-.*"}[3m]
              ))
              unless on (instance) nodegate_state{state=~"joined|left"} == 1
            )
          )

      # Every host sees an outage at once and its pods keep running, so this is one warning. The other alerts leave out its effects.
      - alert: NodegateRancherUnreachable
        expr: count(nodegate:rancher_unreachable)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Hosts that get no answer from Rancher: {{ $value }}."
          description: 'The metric nodegate:rancher_unreachable names them, and "nodegate doctor" on one of them says why.'

      # A cluster's certificates are made together, and end together.
      - alert: NodegateCertificateExpiring
        expr: count(nodegate_health_check{check="certificates", status="warn"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Nodes with a certificate that expires within 30 days: {{ $value }}."
          description: "The metric nodegate_health_check names them. Rotate their clusters' certificates in Rancher."

      # A deleted cluster, or a Rancher that is being restored, denies all of its nodes at once.
      - alert: NodegateNodeDenied
        expr: count(nodegate_health_check{check="record", status="fail"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Hosts that still run a node which Rancher no longer knows: {{ $value }}."
          description: "The metric nodegate_health_check names them. Unless Rancher is being restored, clean them or join them again."

      # systemd starts a failed join again, so the state goes back and forth. Looking back keeps the alert steady.
      - alert: NodegateJoinFailing
        expr: |
          max by (instance) (max_over_time(nodegate_state{state="failed"}[10m])) == 1
          unless on (instance) nodegate_state{state=~"joined|left"} == 1
          unless on (instance) max_over_time(nodegate:rancher_unreachable[10m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is failing to join its cluster."
          description: 'The metric nodegate_reason has the reason, and "nodegate status" on the host has the remedy.'

      # A join gives up after 30 minutes by default, so this one has been stopped or killed, or it has started over.
      - alert: NodegateJoinStuck
        expr: |
          max by (instance) (nodegate_state{state=~"joining|waiting|stopped"}) == 1
          unless on (instance) nodegate:rancher_unreachable
        for: 40m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has been joining for 40 minutes."
          description: '"nodegate status" on the host says what it is waiting for.'

      # Rancher's agent exits while it cannot reach Rancher.
      - alert: NodegateNodeUnhealthy
        expr: |
          max by (instance, check, reason) (nodegate_health_check{status="fail", check!~"rancher|record"})
          unless on (instance, check) (nodegate_health_check{check="agent"} and on (instance) nodegate:rancher_unreachable)
          unless on (instance) nodegate_health_check{check="record", status="fail"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} fails the health check {{ $labels.check }}: {{ $labels.reason }}."
          description: '"nodegate health" on the host shows what was seen, and the remedy.'

      # The plan is read from Rancher, so it is unknown only if the record is unknown or denied too.
      - alert: NodegateHealthUnknown
        expr: max by (instance, check) (nodegate_health_check{status="unknown", check!~"record|plan"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The health check {{ $labels.check }} cannot look on {{ $labels.instance }}."
          description: '"nodegate health" on the host says why.'

      - alert: NodegateHealthStale
        expr: |
          max by (instance) (time() - nodegate_health_timestamp_seconds) > 900
          unless on (instance) nodegate_state{state="left"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not looked at its health for 15 minutes."
          description: "Its health metrics are out of date. Check nodegate-health.service."
