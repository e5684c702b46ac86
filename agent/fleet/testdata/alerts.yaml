rule_files: [../../../packaging/prometheus/nodegate.rules.yaml]
evaluation_interval: 1m
tests:
  - name: a join that systemd keeps starting alerts without a break, and one that then joins does not
    interval: 1m
    input_series:
      - {series: 'nodegate_state{instance="looping", state="failed"}', values: "1 0 0 1 0 0 1 0 0 1 0 0"}
      - {series: 'nodegate_state{instance="looping", state="joined"}', values: "0x11"}
      - {series: 'nodegate_state{instance="mended", state="failed"}', values: "1x6 0x4"}
      - {series: 'nodegate_state{instance="mended", state="joined"}', values: "0x6 1x4"}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 8m, exp_samples: [
          {labels: 'ALERTS{alertname="NodegateJoinFailing", alertstate="firing", instance="looping", severity="warning"}', value: 1}]}
  - name: a join is stuck across its changes of state
    interval: 1m
    input_series:
      - {series: 'nodegate_state{instance="slow", state="joining"}', values: "1x20 0x24"}
      - {series: 'nodegate_state{instance="slow", state="waiting"}', values: "0x20 1x24"}
    alert_rule_test:
      - {alertname: NodegateJoinStuck, eval_time: 35m}
      - alertname: NodegateJoinStuck
        eval_time: 42m
        exp_alerts:
          - exp_labels: {instance: slow, severity: warning}
            exp_annotations:
              summary: slow has been joining for 40 minutes.
              description: '"nodegate status" on the host says what it is waiting for.'
  - name: a sick, blind or silent node alerts, and one that Rancher denies does so only as that
    interval: 1m
    input_series:
      - {series: 'nodegate_health_check{instance="sick", check="kubelet", status="fail", reason="down"}', values: "1x30"}
      - {series: 'nodegate_health_timestamp_seconds{instance="sick"}', values: "0+60x30"}
      - {series: 'nodegate_health_check{instance="silent", check="kubelet", status="pass"}', values: "1x30"}
      - {series: 'nodegate_health_timestamp_seconds{instance="silent"}', values: "0x30"}
      - {series: 'nodegate_health_check{instance="gone", check="kubelet", status="fail", reason="down"}', values: "1x30"}
      - {series: 'nodegate_health_timestamp_seconds{instance="gone"}', values: "0x30"}
      - {series: 'nodegate_health_check{instance="gone", check="record", status="fail", reason="machine-deleted"}', values: "1x30"}
      - {series: 'nodegate_health_check{instance="blind", check="node", status="unknown"}', values: "1x30"}
      - {series: 'nodegate_state{instance="gone", state="left"}', values: "1x30"}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="NodegateNodeUnhealthy", instance="sick"}', value: 1}
          - {labels: '{alertname="NodegateHealthStale", instance="silent"}', value: 1}
          - {labels: '{alertname="NodegateHealthUnknown", instance="blind"}', value: 1}
          - {labels: '{alertname="NodegateNodeDenied"}', value: 1}
