use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use federation_sdk::internal::dev::free_port;
use federation_tests::*;
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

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

/// A site whose programs export their spans, as JSON, to the list.
pub async fn with_collector(site: Site) -> (Site, Arc<Mutex<Vec<Value>>>) {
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
    let site = site
        .with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector)
        .with("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    (site, spans)
}

#[tokio::test]
async fn one_trace_follows_producer_retry_and_follow_up() {
    let (site, spans) = with_collector(Site::new().await).await;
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

#[tokio::test]
async fn spans_follow_the_messaging_conventions() {
    let (site, spans) = with_collector(Site::new().await).await;
    site.write("job.jsonl", json!(Act::Succeed).to_string());
    site.fedctl("publish drill.jobs job.jsonl").await.exits(0);
    let worker = site.start("drill-worker");
    site.journal.until(Mark::Done, 1).await;
    worker.terminate();
    worker.ended().await.exits(0);

    let (spans, id) = (spans.lock().unwrap(), site.journal.lines(Mark::Done)[0].id.to_string());
    // OTLP numbers the producer kind 4 and the consumer kind 5.
    for (name, kind, operation) in [("job", 5, "process"), ("publish", 4, "send")] {
        let span = spans.iter().find(|span| span["name"] == name).unwrap();
        assert_eq!(span["kind"], kind);
        for (key, value) in [
            ("messaging.system", "rabbitmq"),
            ("messaging.operation.type", operation),
            ("messaging.destination.name", QUEUE),
            ("messaging.message.id", &id),
        ] {
            let attribute = json!({"key": key, "value": {"stringValue": value}});
            assert!(span["attributes"].as_array().unwrap().contains(&attribute), "{key}: {span}");
        }
    }
}

#[tokio::test]
async fn tracestate_reaches_retries_and_follow_ups_with_or_without_an_exporter() {
    const STATE: &str = "vendor=a:1,other=b";
    let (exporting, spans) = with_collector(Site::new().await).await;
    for site in [Site::new().await, exporting] {
        let follow_up = Act::FollowUp { queue: QUEUE.into(), act: Act::Reject("no".into()).into() };
        let body = json!({
            "v": 1, "id": uuid::Uuid::new_v4(), "queue": QUEUE, "created_at": "2026-12-25T17:00:00Z",
            "payload": Act::All(vec![Act::FailOnce, follow_up]),
        });
        let mut headers = FieldTable::default();
        let parent = format!("00-{}-{}-01", "1".repeat(32), "2".repeat(16));
        headers.insert("traceparent".into(), AMQPValue::LongString(parent.into()));
        headers.insert("tracestate".into(), AMQPValue::LongString(STATE.into()));
        let properties = BasicProperties::default().with_headers(headers);
        site.inject(QUEUE, [(body.to_string().into_bytes(), properties)]).await;
        let worker = site.start("drill-worker");
        site.until_ready("drill.dlq", 1).await;
        worker.terminate();
        worker.ended().await.exits(0);
        let headers = site.peek("drill.dlq").await.properties.headers().clone().unwrap();
        assert_eq!(headers.inner().get("tracestate"), Some(&AMQPValue::LongString(STATE.into())));
    }
    let states: Vec<_> = spans.lock().unwrap().iter().map(|it| it["traceState"].clone()).collect();
    assert_eq!(states, [STATE; 4]);
}

#[tokio::test]
async fn spans_go_as_protobuf_unless_a_variable_asks_for_json() {
    let exports = Arc::new(Mutex::new(Vec::new()));
    let collected = exports.clone();
    let collect = async move |headers: HeaderMap, body: Bytes| {
        let content_type = headers["content-type"].to_str().unwrap().to_owned();
        collected.lock().unwrap().push((content_type, body[0]));
    };
    let collector = crate::serve(Router::new().route("/v1/traces", post(collect))).await;
    let site = Site::new().await.with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector);
    site.write("job.jsonl", "1");
    let grpc = site.with("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    for site in [site, grpc.with("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json")] {
        site.fedctl("publish drill.jobs job.jsonl").await.exits(0);
    }
    // In protobuf, 0x0a opens field 1, `resource_spans`.
    let expected = [("application/x-protobuf".into(), 0x0a), ("application/json".into(), b'{')];
    assert_eq!(*exports.lock().unwrap(), expected);
    assert_has(&grpc.start("drill-worker").ended().await.exits(1).stderr, "http/protobuf");
}

#[tokio::test]
async fn half_requests_hold_up_no_probe_and_no_stop_and_are_closed() {
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let site = Site::new().await;
    let worker = site.with("FEDERATION_METRICS_ADDR", &address).start("drill-worker");
    worker.until_logged("connected").await;
    let send_half = async || {
        let mut client = TcpStream::connect(&address).await.unwrap();
        client.write_all(b"GET /metrics HTTP/1.1\r\nHost:").await.unwrap();
        client
    };
    let mut clients = Vec::new();
    for _ in 0..200 {
        clients.push(send_half().await);
    }
    let probe = http().get(format!("http://{address}/readyz")).send().await.unwrap();
    assert_eq!(probe.status(), 200);
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", worker.id())).unwrap().count();
    until("the oldest are closed", async || descriptors() < 120).await;
    // They made room for the newest, which has not timed out yet.
    assert!(clients[199].try_read(&mut [0]).is_err());
    for mut client in clients {
        let closing = timeout(Duration::from_secs(60), client.read_u8());
        assert!(closing.await.unwrap().is_err());
    }
    let _open = send_half().await;
    worker.terminate();
    worker.ended().await.exits(0);
}
