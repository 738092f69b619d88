# For `promtool test rules`.
rule_files: [../definitions/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'federation_dead_jobs_total{queue="q",reason="rejected"}', values: 0x30 1x30}
      - {series: 'federation_connection_state{queue="q",state="reconnecting"}', values: 0x30 1x30}
      - {series: 'federation_settle_failures_total{queue="q"}', values: 0x30 0+1x30}
      - {series: 'federation_reconnects_total{queue="q"}', values: 0x30 0+1x30}
      - {series: 'federation_jobs_total{queue="q",outcome="done"}', values: 0+1x20 20x40}
      - {series: 'federation_jobs_total{queue="q",outcome="unavailable"}', values: 0x30 0+1x30}
      - {series: 'federation_jobs_total{queue="r",outcome="retry"}', values: 0x30 0+1x30}
      - {series: 'up{job="federation"}', values: 1x30 0x30}
    promql_expr_test:
      - {expr: 'count(ALERTS)', eval_time: 29m, exp_samples: []}
      - expr: 'count(count_over_time(ALERTS{alertstate="firing"}[1h]))'
        eval_time: 60m
        exp_samples: [{labels: '{}', value: 7}]
