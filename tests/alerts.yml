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
      - {series: 'federation_concern{severity="problem",kind="failing",subject="b"}', values: _x30 1x30}
      - {series: 'federation_checked', values: 1x30 0x30}
      - {series: 'up{job="federation"}', values: 1x30 0x30}
      - {series: 'rabbitmq_detailed_queue_messages{vhost="v",queue="q.dlq"}', values: 0x30 1x5}
    promql_expr_test:
      - {expr: 'count(ALERTS)', eval_time: 29m, exp_samples: []}
      - expr: 'count(count_over_time(ALERTS{alertstate="firing"}[1h]))'
        eval_time: 60m
        exp_samples: [{labels: '{}', value: 11}]

  - name: a job that the broker dead-letters fires an alert with no worker involved
    interval: 1m
    input_series:
      - {series: 'rabbitmq_detailed_queue_messages{vhost="v",queue="q.dlq",instance="a"}', values: 5x20 stale}
      # The queue's leader moves to another node, and then a job expires.
      - {series: 'rabbitmq_detailed_queue_messages{vhost="v",queue="q.dlq",instance="b"}', values: _x21 5x9 6x30}
      - {series: 'rabbitmq_detailed_queue_messages{vhost="v",queue="replayed.dlq"}', values: 100-1x60}
      - {series: 'rabbitmq_detailed_queue_messages{vhost="v",queue="q.wait.5s"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS[30m]))', eval_time: 30m, exp_samples: []}
      - expr: 'count by (alertname, alertstate, queue) (ALERTS)'
        eval_time: 32m
        exp_samples: [{labels: '{alertname="FederationDlqGrowing",alertstate="firing",queue="q.dlq"}', value: 1}]
      - {expr: 'count(ALERTS)', eval_time: 50m, exp_samples: []}

  - name: a long pause, a lone hold, a silent worker and a lost database each fire their own alert
    interval: 1m
    input_series:
      - {series: 'rabbitmq_detailed_queue_messages{vhost="v",queue="q.dlq"}', values: 0x300}
      - {series: 'federation_paused{queue="forgotten",by="fleet",instance="a"}', values: 1x300}
      - {series: 'federation_paused{queue="resumed",by="fleet",instance="a"}', values: 1x60 0x240}
      - {series: 'federation_holding{queue="q",instance="broken"}', values: 0x240 1x60}
      - {series: 'federation_holding{queue="q",instance="a"}', values: 0x240 1x2 0x57}
      - {series: 'federation_jobs_total{queue="q",outcome="done",instance="a"}', values: 0+1x300}
      - {series: 'federation_silent_workers{queue="q",instance="a"}', values: 0x100 1x2 0x150 1x46}
      - {series: 'federation_report_age_seconds{queue="q",instance="a"}', values: 0x240 0+60x60}
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[4h]))', eval_time: 235m, exp_samples: []}
      - expr: 'count by (alertname, queue, instance) (ALERTS{alertstate="firing"})'
        eval_time: 290m
        exp_samples:
          - {labels: '{alertname="FederationQueuePaused",queue="forgotten"}', value: 1}
          - {labels: '{alertname="FederationWorkerHolding",queue="q",instance="broken"}', value: 1}
          - {labels: '{alertname="FederationWorkerSilent",queue="q"}', value: 1}
          - {labels: '{alertname="FederationWorkerCannotReport",queue="q",instance="a"}', value: 1}
