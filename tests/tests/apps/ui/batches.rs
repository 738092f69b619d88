//! Batches in the browser: why one is stalled, and the controls that let it go on.

use federation_sdk::Batch;
use federation_tests::*;
use reqwest::StatusCode;
use serde_json::json;

use super::Ui;
use crate::batch_site::{BatchSite, NEXT, assert_fields, follow_up};

#[tokio::test]
async fn a_batch_is_followed_from_its_stall_through_its_budget_to_a_cancel() {
    let it = BatchSite::new().await;
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/batches").await;
    tab.until_shows("No batches").await;

    let paid = Act::AddCost(2.0);
    let first = [Act::Reject("the scan is blank".into()), follow_up(NEXT, Act::Succeed)];
    it.submit(first.into_iter().chain(vec![paid; 8]), "--budget 6").await;
    tab.until_shows("b stalled").await;
    tab.check("batches").await;
    tab.visit("/").await;
    tab.until_shows("Batch b is stalled: drill.jobs has no worker").await;

    let worker = it.work(1);
    tab.until_shows("Batch b has stopped at its budget of 6").await;
    tab.until_shows("1 job died in drill in the last day").await;
    worker.stop().await;
    tab.check("overview").await;
    tab.follow("Raise the budget: b").await;
    tab.until_shows("Done 4 of 11 jobs").await;
    tab.until_shows("Cost 6 of a budget of 6").await;
    tab.until_shows("1 job the scan is blank Rejected in drill.jobs").await;
    tab.element("//figure//*[contains(@aria-label, '4 of 11 done and 1 dead')]").await;
    assert_has(&tab.shown().await, "fedctl batch status b");
    tab.check("batch").await;
    ui.agrees_with(&it.site, "batches/b", "batch status b").await;
    ui.agrees_with(&it.site, "batches", "batch list").await;

    for (budget, answer) in [
        ("6,5", "with no currency and no comma"),
        ("5", "resume it with a higher budget"),
        ("100", "Batch b goes on, with a budget of 100 and no limit of dead jobs."),
    ] {
        tab.type_into("//input[@name='budget']", budget).await;
        assert_has(&tab.act("Set and resume").await, answer);
        assert_eq!(tab.value_of("budget").await.as_str().unwrap().trim_end_matches(".0"), budget);
    }
    tab.until_shows("drill.jobs has no worker").await;
    assert_eq!(tab.act("Pause").await, "Paused batch b, with 6 jobs pending.");
    assert_eq!(it.status().await["paused"], "requested");
    assert_eq!(tab.act("Resume b").await, "Resumed batch b, with 6 jobs pending.");
    assert_has(&tab.confirm("Cancel", "Cancel 6 jobs").await, "6 jobs cancelled");
    assert_fields(
        &it.status().await,
        json!({"is_cancelled": true, "cancelled": 6, "budget": 100.0}),
    );
    let tallies = ui.get("batches/b/timeline").await;
    assert_fields(tallies.as_array().unwrap().last().unwrap(), json!({"done": 4, "dead": 1}));

    // A name is only ever text, in a page, a link or a command.
    for (name, word) in [("<i>a/b?'#</i>", r"'<i>a/b?'\''#</i>'"), ("..", ".."), ("-x", "-- -x")] {
        Batch::new(&it.site.config(), name).unwrap().submit([Act::Succeed]).await.unwrap();
        tab.visit("/batches").await;
        tab.until_shows(&format!("{name} stalled")).await;
        let link = tab.script("return document.querySelector('tbody a').href").await;
        tab.go(link.as_str().unwrap()).await;
        tab.until_shows(&format!("fedctl batch status {word}")).await;
        tab.until_shows("Pending 1").await;
        assert_eq!(tab.act("Pause").await, format!("Paused batch {name}, with 1 job pending."));
    }
    tab.visit("/batches/none").await;
    tab.until_shows("There is no batch \"none\"").await;
    assert_eq!(ui.try_get("batches/none").await.0, StatusCode::NOT_FOUND);
    assert_eq!(ui.post("batches/b/resume", json!({"budgit": 1})).await.0, StatusCode::BAD_REQUEST);
}
