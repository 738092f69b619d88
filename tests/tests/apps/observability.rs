use std::sync::{Arc, Mutex};

use axum::{Router, routing::post};
use federation_sdk::internal::free_port;
use federation_tests::*;
use serde_json::{Value, json};

#[tokio::test]
async fn a_worker_serves_metrics_and_its_readiness_and_logs_json() {
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let site = Site::new().await;
    let (through, proxy) = site.proxied();
    let worker = through
        .with("FEDERATION_METRICS_ADDR", &address)
        .with("FEDERATION_LOG_FORMAT", "json")
        .start("drill-worker");
    let get =
        async |path: &str| http().get(format!("http://{address}{path}")).send().await.unwrap();
    let ids = site.publish_all([Act::Reject("no".into()), Act::FailOnce]).await;
    worker.until_logged("job done").await;
    let last: Value = serde_json::from_str(worker.log().lines().last().unwrap()).unwrap();
    assert_eq!(last["span"], json!({"name": "job", "id": ids[1], "queue": QUEUE, "attempt": 2}));
    proxy.set(Flow::Refusing);
    until("it is not ready", async || get("/readyz").await.status() == 503).await;
    assert_eq!(get("/healthz").await.status(), 200);
    proxy.set(Flow::Open);
    until("it is ready", async || get("/readyz").await.status() == 200).await;

    let scrape = get("/metrics").await.text().await.unwrap();
    for line in [
        r#"jobs_total{queue="drill.jobs",outcome="done"} 1"#,
        r#"jobs_total{queue="drill.jobs",outcome="retry"} 1"#,
        r#"dead_jobs_total{queue="drill.jobs",reason="rejected"} 1"#,
        r#"job_run_seconds_count{queue="drill.jobs"} 3"#,
        r#"job_queue_seconds_count{queue="drill.jobs"} 2"#,
        r#"publishes_total{queue="drill.dlq",result="confirmed"} 1"#,
        r#"reconnects_total{queue="drill.jobs"} 1"#,
        r#"connection_state{queue="drill.jobs",state="connected"} 1"#,
    ] {
        assert_has(&scrape, &format!("federation_{line}\n"));
    }
}

#[tokio::test]
async fn promtool_accepts_the_alert_rules_and_they_fire() {
    let mut promtool = std::process::Command::new("promtool");
    promtool.args(["test", "rules"]).arg(project_file("tests/alerts.yml"));
    Process::start(&mut promtool).ended().await.exits(0);
}

#[tokio::test]
async fn one_trace_follows_producer_retry_and_follow_up() {
    let spans = Arc::new(Mutex::new(Vec::<Value>::new()));
    let collected = spans.clone();
    let collect = async move |body: String| {
        let export: Value = serde_json::from_str(&body).unwrap();
        let scopes = export["resourceSpans"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["scopeSpans"].as_array().unwrap());
        collected
            .lock()
            .unwrap()
            .extend(scopes.flat_map(|scope| scope["spans"].as_array().unwrap().clone()));
        "{}"
    };
    let collector = crate::serve(Router::new().route("/v1/traces", post(collect))).await;
    let site = Site::new()
        .await
        .with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector)
        .with("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    let job = Act::All(vec![
        Act::FailOnce,
        Act::FollowUp { queue: QUEUE.into(), act: Act::Succeed.into() },
    ]);
    site.write("job.jsonl", json!(job).to_string());
    site.fedctl("publish drill.jobs job.jsonl").await.exits(0);
    let worker = site.with("RUST_LOG", "error").start("drill-worker");
    site.journal.until(Mark::Done, 2).await;
    worker.terminate();
    worker.ended().await.exits(0);

    let mut spans = spans.lock().unwrap();
    spans.sort_by_key(|span| span["startTimeUnixNano"].to_string());
    let parent =
        |span: &Value| spans.iter().position(|other| other["spanId"] == span["parentSpanId"]);
    let tree: Vec<_> =
        spans.iter().map(|span| (span["name"].as_str().unwrap(), parent(span))).collect();
    assert_eq!(
        tree,
        [
            ("publish", None),
            ("job", Some(0)),
            ("job", Some(0)),
            ("publish", Some(2)),
            ("job", Some(3))
        ]
    );
    assert!(spans.iter().all(|span| span["traceId"] == spans[0]["traceId"]));
}
