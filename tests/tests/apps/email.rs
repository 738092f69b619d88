//! How `vetrix-email` starts, delivers email and stops.

use std::collections::HashSet;

use federation_tests::*;
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::email_app::{EmailApp, SMTP_PASSWORD, TOKEN};

#[tokio::test]
async fn a_thousand_emails_arrive_exactly_once_though_replicas_race_and_the_broker_is_killed() {
    let broker = Broker::own();
    let app = EmailApp::new(&broker).await;
    let server = app
        .serve_with(json!({"events.enabled": true, "email.reconcile_poll_interval": "200ms"}))
        .await;
    let replicas = [(); 2].map(|()| app.site.start("vetrix-email worker"));
    for replica in &replicas {
        replica.until_logged("vetrix: email retry worker started poll_interval=200ms").await;
    }
    let mut ids = HashSet::new();
    for number in 0..1000 {
        match number {
            400 => broker.kill(),
            700 => broker.boot(),
            _ => {}
        }
        ids.insert(format!("<{}@example.org>", app.send("user").await));
    }
    until("all are sent", async || app.stats().await["sent"] == 1000).await;
    server.until_logged("events: amqp connection re-established host=").await;
    app.site.until_ready("email.deliveries", 0).await;

    let arrived = app.mailbox();
    assert_eq!(arrived.len(), 1000);
    assert_eq!(
        arrived
            .iter()
            .map(|email| email["id"].as_str().unwrap().to_owned())
            .collect::<HashSet<_>>(),
        ids
    );
    assert!(app.stats().await["EmailPollerReconcile"].as_u64() > Some(0));
    assert_has(&server.log(), "events: amqp connection closed, reconnecting host=");
    assert_has(
        &server.log(),
        "vetrix: email queue consumer starting routing_key=\"email.deliveries\" workers=2 prefetch=1",
    );
    replicas.iter().chain([&server]).for_each(|process| app.assert_no_secret(&process.log()));
}

#[tokio::test]
async fn each_smtp_reply_has_its_outcome_inline_by_the_poller_and_by_the_broker() {
    for (bus, broker_retry, interval) in
        [(false, false, "200ms"), (true, false, "200ms"), (true, true, "1h")]
    {
        let app = EmailApp::new(Broker::shared()).await;
        let settings = json!({"events.enabled": bus, "email.broker_retry": broker_retry, "email.retry_poll_interval": interval});
        let dialed = app.proxy.accepted();
        let server = app.serve_with(settings).await;
        for (name, status, attempts) in [
            ("user", "sent", 1),
            ("later", "sent", 2),
            ("drop", "sent", 2),
            ("reject", "failed", 1),
        ] {
            assert_eq!(app.until_status(&app.send(name).await, status).await, attempts, "{name}");
        }
        assert_has(
            &std::fs::read_to_string(app.site.path("error.log")).unwrap(),
            "no such mailbox",
        );

        app.site.write("smtp-password", "another");
        let id = app.send("user").await;
        until("the login is refused twice", async || server.log().matches("(535)").count() >= 2)
            .await;
        app.site.write("smtp-password", SMTP_PASSWORD);
        assert_eq!(app.until_status(&id, "sent").await, 1);
        assert_eq!((app.mailbox().len(), app.proxy.accepted() > dialed), (4, bus));
        app.assert_no_secret(&server.log());
    }
}

#[tokio::test]
async fn a_claim_left_by_a_crashed_process_expires() {
    let app = EmailApp::new(Broker::shared()).await;
    let mut server = app.serve_with(json!({"email.reconcile_poll_interval": 1})).await;
    let id = app.send("hang").await;
    // The SMTP server hangs once. An earlier kill would leave that hang for the next process.
    until("the SMTP server hangs", async || app.site.path("smtp-hanging").exists()).await;
    app.until_status(&id, "sending").await;
    server.kill();
    let _server = app.serve().await;
    app.until_status(&id, "sent").await;
    assert_eq!(app.mailbox().len(), 1);
}

#[tokio::test]
async fn a_wired_bus_that_is_unreachable_or_a_stored_broker_url_stops_the_boot() {
    let app = EmailApp::new(Broker::shared()).await;
    let server = app.serve_with(json!({"events.enabled": true})).await;
    let (status, reply) =
        app.call(Method::PUT, "admin/settings", json!({"events.url": app.site.full_url()})).await;
    assert!(status == 400 && reply.to_string().contains("secrets"), "{reply}");
    drop(server);
    app.proxy.set(Flow::Refusing);
    let log = app.site.start("vetrix-email serve").ended().await.exits(1).stderr;
    assert_has(&log, "events: connect amqp bus: cannot connect to 127.0.0.1");

    let pool = app.pool().await;
    sqlx::query("INSERT INTO app_settings VALUES ('bus', $1)")
        .bind(app.site.full_url())
        .execute(&pool)
        .await
        .unwrap();
    let refused = app.site.start("vetrix-email worker").ended().await.exits(1).stderr;
    assert_has(&refused, "broker URLs are secrets");
    app.assert_no_secret(&(log + &refused));
}

#[tokio::test]
async fn half_a_request_does_not_delay_a_stop_and_a_large_one_is_refused() {
    let app = EmailApp::new(Broker::shared()).await;
    let server = app.serve().await;
    let head = format!("POST /api/v1/email HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n");
    let start = async |request: String| {
        let mut client = TcpStream::connect(("127.0.0.1", app.port)).await.unwrap();
        client.write_all(request.as_bytes()).await.unwrap();
        client
    };
    let _half_headers = start(head.clone()).await;
    let _half_body = start(format!("{head}Content-Length: 100\r\n\r\n{{")).await;

    // Only a little over the limit is sent, so the refusal cannot have waited for the rest.
    let body = " ".repeat((2 << 20) + 1);
    let mut large = start(format!("{head}Content-Length: {}\r\n\r\n{body}", 60 << 20)).await;
    let mut status = [0; 12];
    large.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    server.terminate();
    server.ended().await.exits(0);
}

#[tokio::test]
async fn a_stop_gives_up_on_a_silent_smtp_server_and_leaves_the_email_queued() {
    for bus in [false, true] {
        let app = EmailApp::new(Broker::shared()).await;
        app.site.write("app.toml", "claim_timeout = '3s'");
        let server = app.serve_with(json!({"events.enabled": bus})).await;
        app.send("slow").await;
        until("the server has the message", async || app.mailbox().len() == 1).await;
        server.terminate();
        server.ended().await.exits(0);
        let row = sqlx::query_as("SELECT status, attempts FROM email_deliveries");
        let row: (String, i32) = row.fetch_one(&app.pool().await).await.unwrap();
        assert_eq!(row, ("queued".into(), 0));
    }
}
