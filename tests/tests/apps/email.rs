//! How `vetrix-email` delivers.

use std::collections::HashSet;

use federation_sdk::{
    internal::{free_port, listens},
    testing::TestDatabase,
};
use federation_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

pub const TOKEN: &str = "the-admin-token";
const SMTP_PASSWORD: &str = "the-smtp-password";

/// All that the example needs around it.
pub struct Office {
    pub site: Site,
    /// In front of the broker.
    pub proxy: Proxy,
    pub port: u16,
    smtp: Process,
    database: TestDatabase,
}

impl Office {
    pub async fn open(broker: &Broker) -> Self {
        let (site, proxy) = Site::on(broker, Queues::Quorum, &["email.deliveries"]).await.proxied();
        let (database, port, smtp_port) =
            (TestDatabase::start().unwrap(), free_port().unwrap(), free_port().unwrap());
        site.write("smtp-password", SMTP_PASSWORD);
        site.write(
            "app.toml",
            "first_backoff = '200ms'\nclaim_timeout = '15s'\ndegraded_after = '6s'",
        );
        let smtp = Process::start(
            site.program("/usr/bin/python3")
                .arg(project_file("tests/peers/smtp.py"))
                .arg(smtp_port.to_string()),
        );
        until("SMTP is up", async || listens(smtp_port)).await;
        let site = site
            .with("EVENTS_AMQP_URL", &site.full_url())
            .with(
                "EVENTS_AMQP_MANAGEMENT_URL",
                &format!("http://127.0.0.1:{}", site.node.management_port),
            )
            .with("DATABASE_URL", &database.url())
            .with("SMTP_URL", &format!("smtp://vetrix@127.0.0.1:{smtp_port}"))
            .with("SMTP_PASSWORD", SMTP_PASSWORD)
            .with("VETRIX_LISTEN", &format!("127.0.0.1:{port}"))
            .with("VETRIX_ADMIN_TOKEN", TOKEN)
            .with("RUST_LOG", "info,vetrix_email=debug");
        Self { site, proxy, port, smtp, database }
    }

    pub async fn serve(&self) -> Process {
        let server = self.site.start("vetrix-email serve");
        server.until_logged("vetrix: listening").await;
        server
    }

    /// A server that has booted with these settings.
    pub async fn serve_with(&self, settings: Value) -> Process {
        let first = self.serve().await;
        assert_eq!(self.call(Method::PUT, "admin/settings", settings).await.0, 200);
        first.terminate();
        assert_has(&first.ended().await.exits(0).stderr, "vetrix: email retry worker stopping");
        self.serve().await
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let request =
            http().request(method, format!("http://127.0.0.1:{}/api/v1/{path}", self.port));
        let reply = request.bearer_auth(TOKEN).json(&body).send().await.unwrap();
        let (status, text) = (reply.status().as_u16(), reply.text().await.unwrap());
        self.assert_no_secret(&text);
        (status, serde_json::from_str(&text).unwrap())
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, Value::Null).await.1
    }

    pub async fn stats(&self) -> Value {
        self.get("admin/email/queue/stats").await
    }

    pub async fn send(&self, name: &str) -> String {
        let email = json!({"to": format!("{name}@example.org"), "template": "welcome", "data": {"name": name}});
        let (status, reply) = self.call(Method::POST, "email", email).await;
        assert_eq!(status, 202, "{reply}");
        reply["id"].as_str().unwrap().to_owned()
    }

    /// Returns the row's attempts.
    pub async fn until_status(&self, id: &str, status: &str) -> Value {
        until(&format!("it is {status}"), async || {
            self.get(&format!("email/{id}")).await["status"] == status
        })
        .await;
        self.get(&format!("email/{id}")).await["attempts"].clone()
    }

    pub fn assert_no_secret(&self, text: &str) {
        let url = self.database.url();
        for secret in
            [TOKEN, SMTP_PASSWORD, &self.site.node.password, url.split([':', '@']).nth(2).unwrap()]
        {
            assert!(!text.contains(secret), "{text}");
        }
    }
}

#[tokio::test]
async fn a_thousand_emails_arrive_exactly_once_though_replicas_race_and_the_broker_is_killed() {
    let broker = Broker::own();
    let office = Office::open(&broker).await;
    let server = office
        .serve_with(json!({"events.enabled": true, "email.reconcile_poll_interval": "200ms"}))
        .await;
    let replicas = [(); 2].map(|()| office.site.start("vetrix-email worker"));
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
        ids.insert(format!("<{}@example.org>", office.send("user").await));
    }
    until("all are sent", async || office.stats().await["sent"] == 1000).await;
    server.until_logged("events: amqp connection re-established host=").await;
    office.site.until_ready("email.deliveries", 0).await;

    let arrived: Vec<Value> =
        office.smtp.output().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(arrived.len(), 1000);
    assert_eq!(
        arrived
            .iter()
            .map(|email| email["id"].as_str().unwrap().to_owned())
            .collect::<HashSet<_>>(),
        ids
    );
    assert!(office.stats().await["EmailPollerReconcile"].as_u64() > Some(0));
    assert_has(&server.log(), "events: amqp connection closed, reconnecting host=");
    assert_has(
        &server.log(),
        "vetrix: email queue consumer starting routing_key=\"email.deliveries\" workers=2 prefetch=1",
    );
    replicas.iter().chain([&server]).for_each(|process| office.assert_no_secret(&process.log()));
}

#[tokio::test]
async fn each_smtp_ending_has_its_outcome_inline_by_the_poller_and_by_the_broker() {
    for (bus, broker_retry, interval) in
        [(false, false, "200ms"), (true, false, "200ms"), (true, true, "1h")]
    {
        let office = Office::open(Broker::shared()).await;
        let settings = json!({"events.enabled": bus, "email.broker_retry": broker_retry, "email.retry_poll_interval": interval});
        let dialed = office.proxy.accepted();
        let server = office.serve_with(settings).await;
        for (name, status, attempts) in [
            ("user", "sent", 1),
            ("later", "sent", 2),
            ("drop", "sent", 2),
            ("reject", "failed", 1),
        ] {
            assert_eq!(
                office.until_status(&office.send(name).await, status).await,
                attempts,
                "{name}"
            );
        }
        assert_has(
            &std::fs::read_to_string(office.site.path("error.log")).unwrap(),
            "no such mailbox",
        );

        office.site.write("smtp-password", "another");
        let id = office.send("user").await;
        until("the login is refused twice", async || server.log().matches("(535)").count() >= 2)
            .await;
        office.site.write("smtp-password", SMTP_PASSWORD);
        assert_eq!(office.until_status(&id, "sent").await, 1);
        assert_eq!(
            (office.smtp.output().lines().count(), office.proxy.accepted() > dialed),
            (4, bus)
        );
        office.assert_no_secret(&server.log());
    }
}

#[tokio::test]
async fn a_claim_left_by_a_crashed_process_expires() {
    let office = Office::open(Broker::shared()).await;
    let mut server = office.serve_with(json!({"email.reconcile_poll_interval": 1})).await;
    let id = office.send("hang").await;
    office.until_status(&id, "sending").await;
    server.kill();
    let _server = office.serve().await;
    office.until_status(&id, "sent").await;
    assert_eq!(office.smtp.output().lines().count(), 1);
}

#[tokio::test]
async fn a_wired_bus_that_is_unreachable_or_a_stored_broker_url_stops_the_boot() {
    let office = Office::open(Broker::shared()).await;
    let server = office.serve_with(json!({"events.enabled": true})).await;
    let (status, reply) = office
        .call(Method::PUT, "admin/settings", json!({"events.url": office.site.full_url()}))
        .await;
    assert!(status == 400 && reply.to_string().contains("secrets"), "{reply}");
    drop(server);
    office.proxy.set(Flow::Refusing);
    let log = office.site.start("vetrix-email serve").ended().await.exits(1).stderr;
    assert_has(&log, "events: connect amqp bus: cannot connect to 127.0.0.1");

    let pool = sqlx::PgPool::connect(&office.database.url()).await.unwrap();
    sqlx::query("INSERT INTO app_settings VALUES ('bus', $1)")
        .bind(office.site.full_url())
        .execute(&pool)
        .await
        .unwrap();
    let refused = office.site.start("vetrix-email worker").ended().await.exits(1).stderr;
    assert_has(&refused, "broker URLs are secrets");
    office.assert_no_secret(&(log + &refused));
}
