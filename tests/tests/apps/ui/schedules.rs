//! The pages of schedules.

use federation_tests::*;
use serde_json::json;

use super::Ui;

#[tokio::test]
async fn a_schedule_is_added_and_shows_its_next_time_in_its_own_zone() {
    let it = crate::batch_site::BatchSite::new().await;
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/schedules").await;
    tab.check("schedules-empty").await;
    for (name, text) in
        [("name", "nightly"), ("queue", QUEUE), ("cron", "30 2 * *"), ("tz", "Asia/Tokyo")]
    {
        tab.fill(name, text).await;
    }
    assert_has(&tab.act("Add schedule").await, "That failed");
    tab.fill("cron", "30 2 * * *").await;
    assert_eq!(tab.act("Add schedule").await, "Added schedule nightly.");
    tab.until_shows("02:30 in Asia/Tokyo").await;
    let again = serde_json::json!({"name": "nightly", "queue": QUEUE, "cron": "@daily"});
    assert_eq!(ui.post("schedules", again).await.0, 409);
}

#[tokio::test]
async fn a_schedule_is_run_paused_resumed_and_removed() {
    let (site, database) = crate::site_with_ledger(&[QUEUE]).await;
    let ui = Ui::start(&site, "").await;
    let tab = ui.browser().await;
    tab.visit("/schedules").await;
    tab.until_shows("No schedules").await;
    let mut add = site.command("fedctl schedule add nightly drill.jobs --cron");
    Process::start(add.arg("30 2 * * *")).ended().await.exits(0);
    assert_has(&tab.act("Run now nightly").await, "Schedule nightly made job");
    assert_eq!(tab.act("Pause nightly").await, "Paused schedule nightly.");
    tab.until_shows("paused").await;
    tab.check("schedules").await;
    ui.agrees_with(&site, "schedules", "schedule list").await;
    ui.agrees_with(&site, "schedules/nightly", "schedule list nightly").await;
    assert_eq!(tab.act("Resume nightly").await, "Resumed schedule nightly.");

    database.execute("UPDATE federation.schedules SET next_at = now() - interval '1 min'").await;
    tab.visit("/").await;
    tab.until_shows("Schedule nightly is overdue").await;
    tab.follow("See the schedule: nightly").await;
    tab.until_shows("pending by hand").await;
    tab.check("schedule").await;
    assert_eq!(tab.confirm("Remove", "Remove 1 schedule").await, "Removed schedule nightly.");
    assert_eq!(ui.get("schedules").await, json!([]));
}
