//! The page of schedules.

use federation_tests::*;
use serde_json::json;

use super::Ui;

#[tokio::test]
async fn a_schedule_is_run_and_removed() {
    let (site, _database) = crate::site_with_ledger(&[QUEUE]).await;
    let ui = Ui::start(&site, "").await;
    let tab = ui.browser().await;
    tab.visit("/schedules").await;
    tab.until_shows("No schedules").await;
    let mut add = site.command("fedctl schedule add nightly drill.jobs --cron");
    Process::start(add.arg("30 2 * * *")).ended().await.exits(0);
    tab.until_shows("nightly").await;
    tab.check("schedules").await;
    assert_has(&tab.act("Run now").await, "Schedule nightly made job");
    assert_eq!(tab.confirm("Remove", "Remove 1 schedule").await, "Removed schedule nightly.");
    assert_eq!(ui.get("schedules").await, json!([]));
}
