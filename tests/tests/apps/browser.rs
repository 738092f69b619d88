//! Headless Chromium, driven by WebDriver. Elements are named by XPath.

use std::ops::Deref;

use fantoccini::{
    Client, ClientBuilder, Locator,
    actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction},
    elements::Element,
};
use federation_sdk::internal::dev::{free_port, listens};
use federation_tests::{Process, until};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Chromium without its windows and menus, which starts in a fraction of the time.
const BROWSER: &str = "chromium-headless-shell";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update \
                     --disable-dev-shm-usage";

/// A WebDriver client, with shorthands that panic on an error.
pub struct Browser {
    client: Client,
    _driver: Process,
    _profile: TempDir,
}

impl Deref for Browser {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Browser {
    pub async fn open() -> Self {
        Self::open_with(json!({})).await
    }

    /// With a screen of 360 by 740 CSS pixels.
    pub async fn open_as_phone() -> Self {
        let screen = json!({"width": 360, "height": 740, "pixelRatio": 1, "touch": false});
        Self::open_with(json!({"mobileEmulation": {"deviceMetrics": screen}})).await
    }

    async fn open_with(mut options: Value) -> Self {
        let (port, profile) = (free_port().unwrap(), TempDir::new().unwrap());
        let driver = Process::start(
            std::process::Command::new("chromedriver").arg(format!("--port={port}")),
        );
        until("the driver listens", async || listens(port)).await;
        let mut flags: Vec<String> = FLAGS.split_whitespace().map(str::to_owned).collect();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium will not start its sandbox as root.
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        options["args"] = flags.into();
        options["binary"] = json!(which::which(BROWSER).unwrap());
        let capabilities = json!({
            "browserName": "chrome-headless-shell",
            "goog:chromeOptions": options,
            "timeouts": {"implicit": 30_000},
        });
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(serde_json::from_value(capabilities).unwrap())
            .connect(&format!("http://127.0.0.1:{port}"))
            .await;
        Self { client: client.unwrap(), _driver: driver, _profile: profile }
    }

    pub async fn go(&self, url: &str) {
        self.goto(url).await.unwrap();
    }

    /// Waits for the element to appear.
    pub async fn element(&self, xpath: &str) -> Element {
        self.find(Locator::XPath(xpath)).await.unwrap_or_else(|error| panic!("{xpath}: {error}"))
    }

    /// Waits for the element, and looks for it again if the page replaces it meanwhile.
    pub async fn text(&self, xpath: &str) -> String {
        let mut text = None;
        until(&format!("{xpath} can be read"), async || {
            text = self.element(xpath).await.text().await.ok();
            text.is_some()
        })
        .await;
        text.unwrap()
    }

    pub async fn click(&self, xpath: &str) {
        self.element(xpath).await.click().await.unwrap();
    }

    /// Clicks the button or link with this text, and waits for the next page.
    pub async fn press(&self, label: &str) {
        self.script("window.isOldPage = true").await;
        self.click(&format!("//*[self::button or self::a][.='{label}']")).await;
        let is_loaded = "return !window.isOldPage && document.readyState == 'complete'";
        until("the next page is loaded", async || {
            self.execute(is_loaded, vec![]).await.is_ok_and(|answer| answer == true)
        })
        .await;
    }

    /// Clicks a point of the window, whatever is there.
    pub async fn click_at(&self, (x, y): (f64, f64), times: usize) {
        let button = MOUSE_BUTTON_LEFT;
        let mut mouse =
            MouseActions::new("mouse".into()).then(PointerAction::MoveTo { duration: None, x, y });
        for _ in 0..times {
            mouse = mouse.then(PointerAction::Down { button }).then(PointerAction::Up { button });
        }
        self.perform_actions(mouse).await.unwrap();
    }

    /// Replaces what the field holds.
    pub async fn type_into(&self, xpath: &str, text: &str) {
        let field = self.element(xpath).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    pub async fn script(&self, script: &str) -> Value {
        self.execute(script, vec![]).await.unwrap()
    }
}
