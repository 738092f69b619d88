//! Seeing and steering the fleet: its reports, pauses and outages.

mod backlogs;
mod outages;
mod pauses;
mod reports;

use federation_tests::Site;
use serde_json::Value;

const URL: &str = "FEDERATION_DATABASE_URL";

/// The first queue's row in `fedctl status`.
async fn status(site: &Site) -> Value {
    site.fedctl("status --json").await.exits(0).json()["queues"][0].clone()
}

/// What `fedctl doctor` finds, each as its severity and its check.
async fn findings(site: &Site) -> Vec<String> {
    let report = site.fedctl("doctor --file definitions.json --json").await.json();
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .filter(|it| it["check"] != "consumer_timeout_unknown")
        .map(|it| format!("{} {}", it["severity"], it["check"]).replace('"', ""))
        .collect()
}

async fn until_found(site: &Site, expected: &[&str]) {
    let what = format!("doctor finds {expected:?}");
    federation_tests::until(&what, async || findings(site).await == expected).await;
}
