# Alerts on what workers serve at /metrics. Give the scrape job the name `federation`.
# The DLQ alerts need RabbitMQ's Prometheus plugin too. Scrape every node's port 15692
# at /metrics/detailed?family=queue_coarse_metrics.
groups:
  - name: federation
    rules:
      # These two repeat the dashboard's front page. Scrape /metrics of `fedctl ui`, with its token.
      - alert: FederationNeedsAttention
        expr: max by (kind, subject) (federation_concern{severity="problem"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has a problem of kind {{ $labels.kind }}. The dashboard's front page has the remedy."
      - alert: FederationNotChecked
        expr: federation_checked == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The dashboard cannot check the fleet, so a stall would raise no alert."
      - alert: FederationJobsDeadLettered
        expr: sum by (queue, reason) (increase(federation_dead_jobs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.queue }} are dead as {{ $labels.reason }}. See `fedctl dlq groups`."
      # No worker sees a job that expires or reaches the delivery limit. The broker's own
      # dead-letter counters cannot serve, because they also count every retry that comes due.
      - alert: FederationDlqGrowing
        expr: >
          max by (vhost, queue) (rabbitmq_detailed_queue_messages{queue=~"[^.]+[.]dlq"})
          > min by (vhost, queue) (min_over_time(rabbitmq_detailed_queue_messages[15m]))
        labels: {severity: warning}
        annotations:
          summary: "A worker or the broker has put jobs in {{ $labels.queue }}. See `fedctl dlq groups`."
      - alert: FederationDlqsNotScraped
        expr: absent(rabbitmq_detailed_queue_messages{queue=~"[^.]+[.]dlq"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No DLQ's depth is scraped, so jobs that the broker dead-letters raise no alert."
      - alert: FederationWorkerDisconnected
        expr: federation_connection_state{state="reconnecting"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.queue }} has lost the broker or its queue."
      - alert: FederationWorkerDown
        expr: up{job="federation"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} does not answer."
      - alert: FederationCannotSettle
        expr: increase(federation_settle_failures_total[3m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.queue }} cannot store an outcome. Run `fedctl doctor`."
      - alert: FederationDependencyDown
        expr: >
          sum by (queue) (increase(federation_jobs_total{outcome="unavailable"}[15m])) > 0
          unless sum by (queue) (increase(federation_jobs_total{outcome="done"}[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.queue }} are holding for a dependency."
      - alert: FederationWorkerHolding
        # One worker with a broken route holds alone, while the others get jobs done.
        expr: >
          avg_over_time(federation_holding[15m]) > 0.8
          and on (queue) sum by (queue) (increase(federation_jobs_total{outcome="done"}[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} is holding while others work. See `fedctl workers`."
      - alert: FederationQueuePaused
        expr: max by (queue) (federation_paused) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.queue }} are still paused, and its jobs can expire. See `fedctl status`."
      - alert: FederationWorkerSilent
        expr: max by (queue) (federation_silent_workers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.queue }} was killed or has vanished. See `fedctl workers`."
      - alert: FederationWorkerCannotReport
        expr: federation_report_age_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} cannot report to Postgres, and may miss a pause."
      - alert: FederationMostRunsFail
        expr: >
          sum by (queue) (rate(federation_jobs_total{outcome=~"retry|dead"}[30m]))
          / sum by (queue) (rate(federation_jobs_total[30m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than half of the runs of {{ $labels.queue }} fail."
      - alert: FederationConnectionFlapping
        expr: increase(federation_reconnects_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.queue }} keeps losing its connection."
