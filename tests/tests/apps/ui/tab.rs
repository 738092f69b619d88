//! A browser on the dashboard, and the checks that every page must pass.

use std::{ops::Deref, path::Path, time::Instant};

use fantoccini::{Locator, wd::WebDriverCompatibleCommand};
use federation_tests::until;
use reqwest::{Method, Url};
use serde_json::{Value, json};

use crate::browser::Browser;

/// Lists what axe-core finds, of any impact.
const AUDIT: &str = "
    const done = arguments[0];
    axe.run({resultTypes: ['violations']}).then(
        ({violations}) => done(violations.map(it => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`)),
        error => done([String(error)]));";

pub struct Tab {
    browser: Browser,
    root: String,
}

impl Deref for Tab {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Tab {
    pub async fn open(root: &str) -> Self {
        let tab = Self { browser: Browser::open().await, root: root.to_owned() };
        tab.resize(1280, 800).await;
        tab.devtools("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await;
        // On a busy machine an audit may take longer than the default of 30 s.
        let timeouts = serde_json::from_value(json!({"script": 120_000})).unwrap();
        tab.update_timeouts(timeouts).await.unwrap();
        tab
    }

    pub async fn visit(&self, path: &str) {
        self.go(&format!("{}{path}", self.root)).await;
    }

    /// The text that a viewer sees, with each run of white space as one space.
    pub async fn shown(&self) -> String {
        let text = self.execute("return document.body.innerText", vec![]).await.unwrap_or_default();
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits, without a reload, until the page shows `text`.
    pub async fn until_shows(&self, text: &str) {
        self.until_text(&format!("shows {text:?}"), |shown| shown.contains(text)).await;
    }

    pub async fn until_lacks(&self, text: &str) {
        self.until_text(&format!("lacks {text:?}"), |shown| !shown.contains(text)).await;
    }

    async fn until_text(&self, what: &str, holds: impl Fn(&str) -> bool) {
        let began = Instant::now();
        until(what, async || {
            let shown = self.shown().await;
            assert!(holds(&shown) || began.elapsed().as_secs() < 60, "never {what}:\n{shown}");
            holds(&shown)
        })
        .await;
    }

    /// Clicks the button or link with this text or label. A refresh may move it meanwhile.
    pub async fn click_on(&self, label: &str) {
        let xpath = format!(
            "(//main|//dialog|//footer)//*[self::button or self::a or self::summary]\
             [normalize-space()='{label}' or @aria-label='{label}'][ancestor::dialog or not(//dialog)]"
        );
        until(&format!("{label:?} is clicked"), async || {
            let Ok(control) = self.find(Locator::XPath(&xpath)).await else { return false };
            control.click().await.is_ok()
        })
        .await;
    }

    /// Clicks, and waits for the next page.
    pub async fn follow(&self, label: &str) {
        self.script("window.isOldPage = true").await;
        self.click_on(label).await;
        let is_loaded = "return !window.isOldPage && document.readyState == 'complete'";
        until("the next page is loaded", async || {
            self.execute(is_loaded, vec![]).await.is_ok_and(|answer| answer == true)
        })
        .await;
    }

    /// Presses an action's button, and returns what the next page says was done.
    pub async fn act(&self, label: &str) -> String {
        self.follow(label).await;
        self.text("//*[@id='message']").await
    }

    /// Types into the first field with this name.
    pub async fn fill(&self, name: &str, text: &str) {
        self.type_into(&format!("//main//*[@name='{name}'][not(@type='hidden')]"), text).await;
    }

    pub async fn value_of(&self, name: &str) -> Value {
        self.script(&format!(
            "return document.querySelector('main [name={name}]:not([type=hidden])')?.value"
        ))
        .await
    }

    /// Opens the dialog behind `link`, and agrees with `button`.
    pub async fn confirm(&self, link: &str, button: &str) -> String {
        self.click_on(link).await;
        self.element("//dialog[@open]").await;
        self.act(button).await
    }

    /// Audits the page in light and in dark, and sees that it fits a phone. It saves pictures
    /// of all three if `FEDERATION_SCREENSHOTS` names a folder.
    pub async fn check(&self, name: &str) {
        let shown = self.shown().await.to_lowercase();
        for jargon in ["ticket", "epoch", "window", "ledger"] {
            assert!(!shown.contains(jargon), "{name} says {jargon}: {shown}");
        }
        let axe = std::env::var("FEDERATION_AXE").expect("scripts/test installs axe-core");
        self.script(&std::fs::read_to_string(axe).unwrap()).await;
        for (scheme, width) in [("dark", 1280), ("light", 360), ("light", 1280)] {
            let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
            self.devtools("Emulation.setEmulatedMedia", json!({"features": features})).await;
            self.resize(width, 800).await;
            if width == 360 {
                let excess =
                    "const it = document.documentElement; return it.scrollWidth - it.clientWidth";
                assert_eq!(self.script(excess).await, 0, "{name} is wider than a phone");
            } else {
                let found = self.execute_async(AUDIT, vec![]).await.unwrap();
                assert_eq!(found, json!([]), "{name} in {scheme}: {found:#}");
            }
            if let Some(folder) = std::env::var_os("FEDERATION_SCREENSHOTS") {
                let height = self.script("return document.documentElement.scrollHeight").await;
                self.resize(width, height.as_u64().unwrap()).await;
                let file = Path::new(&folder).join(format!("{name}-{scheme}-{width}.png"));
                std::fs::write(file, self.screenshot().await.unwrap()).unwrap();
            }
        }
    }

    async fn resize(&self, width: u64, height: u64) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
    }

    pub async fn devtools(&self, command: &str, parameters: Value) {
        self.issue_cmd(DevTools(json!({"cmd": command, "params": parameters}))).await.unwrap();
    }
}

/// A command of Chromium's own protocol, by way of its driver.
#[derive(Debug)]
struct DevTools(Value);

impl WebDriverCompatibleCommand for DevTools {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, url::ParseError> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap()))
    }

    fn method_and_body(&self, _: &Url) -> (Method, Option<String>) {
        (Method::POST, Some(self.0.to_string()))
    }
}
