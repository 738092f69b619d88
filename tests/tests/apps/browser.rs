//! Headless Chromium, driven by WebDriver. Elements are named by XPath.

use federation_sdk::internal::{free_port, listens};
use federation_tests::{Process, http, until};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Browser {
    session: String,
    _driver: Process,
    _profile: TempDir,
}

async fn call(url: String, body: Option<Value>) -> Value {
    let request = body.map_or(http().get(&url), |body| http().post(&url).json(&body));
    let reply: Value = request.send().await.unwrap().json().await.unwrap();
    assert!(reply["value"].get("error").is_none(), "{url}: {reply}");
    reply["value"].clone()
}

impl Browser {
    pub async fn open() -> Self {
        let (port, profile) = (free_port().unwrap(), TempDir::new().unwrap());
        let driver = Process::start(
            std::process::Command::new("chromedriver").arg(format!("--port={port}")),
        );
        until("the driver listens", async || listens(port)).await;
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage";
        let mut arguments: Vec<String> = quiet.split_whitespace().map(str::to_owned).collect();
        arguments.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium will not start its sandbox as root.
        arguments.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted =
            json!({"goog:chromeOptions": {"args": arguments}, "timeouts": {"implicit": 30_000}});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let session =
            call(sessions.clone(), Some(json!({"capabilities": {"alwaysMatch": wanted}}))).await;
        Self {
            session: format!("{sessions}/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            _profile: profile,
        }
    }

    pub async fn go(&self, url: &str) {
        call(format!("{}/url", self.session), Some(json!({"url": url}))).await;
    }

    pub async fn source(&self) -> String {
        call(format!("{}/source", self.session), None).await.to_string()
    }

    async fn on(&self, xpath: &str, action: &str, body: Option<Value>) -> Value {
        let found = call(
            format!("{}/element", self.session),
            Some(json!({"using": "xpath", "value": xpath})),
        )
        .await;
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        call(format!("{}/element/{element}/{action}", self.session), body).await
    }

    pub async fn text(&self, xpath: &str) -> String {
        self.on(xpath, "text", None).await.as_str().unwrap().to_owned()
    }

    pub async fn click(&self, xpath: &str) {
        self.on(xpath, "click", Some(json!({}))).await;
    }

    pub async fn type_into(&self, xpath: &str, text: &str) {
        self.on(xpath, "value", Some(json!({"text": text}))).await;
    }
}
