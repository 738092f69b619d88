//! A running `fedctl ui`, and a client for its pages and its API.

use std::time::{Duration, Instant};

use federation_sdk::internal::dev::choose_tls_provider;
use federation_tests::{Process, Site, until};
use reqwest::{Client, Method, RequestBuilder, StatusCode, redirect::Policy};
use serde_json::Value;

use super::tab::Tab;

/// For a site that sets `FEDERATION_UI_TOKEN`.
pub const TOKEN: &str = "a-token-that-outlasts-a-restart";

pub struct Ui {
    pub process: Process,
    pub token: String,
    /// The front page's URL, without its last slash.
    root: String,
    client: Client,
}

impl Ui {
    /// Starts it on a free port, with a fresh token.
    pub async fn start(site: &Site, flags: &str) -> Self {
        Self::start_with(site, &format!("--listen 127.0.0.1:0 --file definitions.json {flags}"))
            .await
    }

    /// Kills it, and starts another on the same port. A fresh token differs from the last.
    pub async fn restart(mut self, site: &Site) -> Self {
        self.process.kill();
        Self::start_with(site, &format!("--listen {}", self.root.trim_start_matches("http://")))
            .await
    }

    pub async fn start_with(site: &Site, flags: &str) -> Self {
        let process = site.start(&format!("fedctl ui {flags}"));
        until("the link is printed", async || process.output().ends_with('\n')).await;
        let link = process.output();
        let (root, token) = link
            .trim()
            .split_once("/sign-in?token=")
            .unwrap_or((link.trim().trim_end_matches('/'), TOKEN));
        choose_tls_provider();
        // No connection is reused, since the server may close an idle one at any moment.
        let client =
            Client::builder().no_proxy().redirect(Policy::none()).pool_max_idle_per_host(0);
        let client = client.timeout(Duration::from_secs(120)).build().unwrap();
        Self { process, token: token.into(), root: root.into(), client }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.root)
    }

    /// A request without the token. Redirects are not followed.
    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, self.url(path))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.token)
    }

    pub async fn html(&self, path: &str) -> String {
        self.request(Method::GET, path).send().await.unwrap().text().await.unwrap()
    }

    /// `path` follows `/api/v1/`.
    pub async fn try_get(&self, path: &str) -> (StatusCode, Value) {
        answer(self.request(Method::GET, &format!("/api/v1/{path}"))).await
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, value) = self.try_get(path).await;
        assert_eq!(status, StatusCode::OK, "{path}: {value}");
        value
    }

    pub async fn post(&self, path: &str, body: Value) -> (StatusCode, Value) {
        answer(self.request(Method::POST, &format!("/api/v1/{path}")).json(&body)).await
    }

    /// Waits until a route gives what a command prints with `--json`. The API gives an array
    /// where the command prints lines. Fields that change with the clock are left out.
    pub async fn agrees_with(&self, site: &Site, path: &str, command: &str) {
        let began = Instant::now();
        until(&format!("{path} agrees with `{command}`"), async || {
            let mut printed = Value::from(site.fedctl(&format!("{command} --json")).await.lines());
            let mut served = match self.get(path).await {
                Value::Array(items) => Value::from(items),
                one => Value::from([one]),
            };
            [&mut printed, &mut served].into_iter().for_each(drop_moving_fields);
            assert!(printed == served || began.elapsed().as_secs() < 100, "{printed}\n{served}");
            printed == served
        })
        .await;
    }

    /// A browser that has followed the sign-in link.
    pub async fn browser(&self) -> Tab {
        let tab = Tab::open(&self.root).await;
        tab.visit(&format!("/sign-in?token={}", self.token)).await;
        tab
    }
}

async fn answer(request: RequestBuilder) -> (StatusCode, Value) {
    let response = request.send().await.unwrap();
    (response.status(), response.json().await.unwrap())
}

fn drop_moving_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_moving_fields),
        Value::Object(fields) => {
            fields.retain(|name, _| !["rate", "seen_at", "drain_seconds"].contains(&name.as_str()));
            fields.values_mut().for_each(drop_moving_fields);
        }
        _ => {}
    }
}
