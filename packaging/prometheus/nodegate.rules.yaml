# Alerts on the metrics that nodegate writes for node-exporter's textfile collector. Add this file to rule_files.
groups:
  - name: nodegate
    rules:
      # systemd starts a failed join again, so the state goes back and forth. Looking back keeps the alert steady.
      - alert: NodegateJoinFailing
        expr: |
          max by (instance) (max_over_time(nodegate_state{state="failed"}[10m])) == 1
          unless on (instance) nodegate_state{state=~"joined|left"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is failing to join its cluster."
          description: 'The metric nodegate_reason has the reason, and "nodegate status" on the host has the remedy.'

      # A join gives up after 30 minutes by default, so this one has been stopped or killed, or it has started over.
      - alert: NodegateJoinStuck
        expr: max by (instance) (nodegate_state{state=~"joining|waiting|stopped"}) == 1
        for: 40m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has been joining for 40 minutes."
          description: '"nodegate status" on the host says what it is waiting for.'

      - alert: NodegateNodeUnhealthy
        expr: |
          max by (instance, check, reason) (nodegate_health_check{status="fail"}) == 1
          unless on (instance) nodegate_state{state="left"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} fails the health check {{ $labels.check }}: {{ $labels.reason }}."
          description: '"nodegate health" on the host shows what was seen, and the remedy.'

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
