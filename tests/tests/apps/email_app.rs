//! Runs `vetrix-email` for a test, with its own database, vhost and SMTP server.

use federation_sdk::{
    internal::dev::{free_port, listens},
    testing::TestDatabase,
};
use federation_tests::*;
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::PgPool;

use crate::browser::Browser;

pub const TOKEN: &str = "the-admin-token";
pub const SMTP_PASSWORD: &str = "the-smtp-password";

/// The servers and settings that `vetrix-email` needs.
pub struct EmailApp {
    pub site: Site,
    /// Stands between the program and the broker.
    pub proxy: Proxy,
    pub port: u16,
    pub smtp_port: u16,
    pub smtp: Process,
    pub database: TestDatabase,
}

/// Fills in the sign-in form that the browser shows.
pub async fn sign_in(browser: &Browser, token: &str) {
    browser.type_into("//input[@name='token']", token).await;
    browser.press("Sign in").await;
}

async fn start_smtp(site: &Site, port: u16, options: &str) -> Process {
    let mut python = site.program("/usr/bin/python3");
    python.arg(project_file("tests/peers/smtp.py")).arg(port.to_string());
    let smtp = Process::start(python.args(options.split_whitespace()));
    until("SMTP is up", async || listens(port)).await;
    smtp
}

impl EmailApp {
    pub async fn new(broker: &Broker) -> Self {
        let (site, proxy) = Site::on(broker, Queues::Quorum, &["email.deliveries"]).await.proxied();
        let (database, port, smtp_port) =
            (TestDatabase::start().unwrap(), free_port().unwrap(), free_port().unwrap());
        site.write("smtp-password", SMTP_PASSWORD);
        site.write(
            "app.toml",
            "first_backoff = '200ms'\nclaim_timeout = '15s'\ndegraded_after = '6s'",
        );
        let smtp = start_smtp(&site, smtp_port, "").await;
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
        Self { site, proxy, port, smtp_port, smtp, database }
    }

    /// Replaces the SMTP server with one that has an empty mailbox. `smtp.py` lists the options.
    pub async fn restart_smtp(&mut self, options: &str) {
        self.smtp.kill();
        self.smtp = start_smtp(&self.site, self.smtp_port, options).await;
    }

    /// The emails that the SMTP server has taken.
    pub fn mailbox(&self) -> Vec<Value> {
        self.smtp.output().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Sets a variable for the servers that start from now on.
    pub fn set(&mut self, variable: &str, value: &str) {
        self.site = self.site.with(variable, value);
    }

    pub async fn pool(&self) -> PgPool {
        PgPool::connect(&self.database.url()).await.unwrap()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub async fn serve(&self) -> Process {
        let server = self.site.start("vetrix-email serve");
        server.until_logged("vetrix: listening").await;
        server
    }

    /// Stores these settings, and returns a server that has booted with them.
    pub async fn serve_with(&self, settings: Value) -> Process {
        let first = self.serve().await;
        self.change_settings(settings).await;
        first.terminate();
        assert_has(&first.ended().await.exits(0).stderr, "vetrix: email retry worker stopping");
        self.serve().await
    }

    pub async fn change_settings(&self, settings: Value) {
        assert_eq!(self.call(Method::PUT, "admin/settings", settings).await.0, 200);
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let request = http().request(method, self.url(&format!("/api/v1/{path}")));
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
        self.send_to(&format!("{name}@example.org")).await
    }

    /// Returns the email's id.
    pub async fn send_to(&self, address: &str) -> String {
        let email = json!({"to": address, "template": "welcome", "data": {"name": "Pat"}});
        let (status, reply) = self.call(Method::POST, "email", email).await;
        assert_eq!(status, 202, "{reply}");
        reply["id"].as_str().unwrap().to_owned()
    }

    /// Waits until the email has this status, and returns how many attempts it has spent.
    pub async fn until_status(&self, id: &str, status: &str) -> Value {
        until(&format!("it is {status}"), async || {
            self.get(&format!("email/{id}")).await["status"] == status
        })
        .await;
        self.get(&format!("email/{id}")).await["attempts"].clone()
    }

    /// Waits until the email's last error contains `text`, and returns its row.
    pub async fn until_error(&self, id: &str, text: &str) -> Value {
        let mut row = Value::Null;
        until(&format!("its error has {text:?}"), async || {
            row = self.get(&format!("email/{id}")).await;
            row["last_error"].as_str().is_some_and(|error| error.contains(text))
        })
        .await;
        row
    }

    /// Parks this many jobs, which the consumer cannot decode, and waits for `total` to be parked.
    pub async fn park(&self, jobs: usize, total: u32) {
        self.site.write("jobs.json", json!(vec![json!({}); jobs]).to_string());
        self.site.fedctl("publish email.deliveries jobs.json").await.exits(0);
        self.site.until_ready("email.dlq", total).await;
    }

    /// A browser that has signed in and shows the page at `path`.
    pub async fn browse(&self, path: &str) -> Browser {
        let browser = Browser::open().await;
        browser.go(&self.url("/admin")).await;
        sign_in(&browser, TOKEN).await;
        browser.go(&self.url(path)).await;
        browser
    }

    pub fn assert_no_secret(&self, text: &str) {
        let url = self.database.url();
        for secret in
            [TOKEN, SMTP_PASSWORD, self.site.password(), url.split([':', '@']).nth(2).unwrap()]
        {
            assert!(!text.contains(secret), "{text}");
        }
    }
}
