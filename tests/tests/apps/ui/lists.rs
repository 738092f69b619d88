//! Lists of jobs in the browser, and the actions that cover a list.

use federation_sdk::Batch;
use federation_tests::*;
use reqwest::StatusCode;
use serde_json::json;

use super::Ui;
use crate::batch_site::{BatchSite, assert_fields, result};

#[tokio::test]
async fn a_count_leads_to_its_jobs_which_are_searched_sorted_and_cancelled() {
    let it = BatchSite::new().await;
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/jobs").await;
    tab.until_shows("No job matches").await;
    tab.check("jobs-empty").await;

    let paid =
        (1..=60).map(|cost| Act::All(vec![Act::AddCost(cost.into()), result("<i>read</i>")]));
    let failing = [
        Act::Fail("timed out".into()),
        Act::Fail("Bad password".into()),
        Act::Fail("bad password".into()),
    ];
    it.submit(paid.chain(failing), "").await;
    let _worker = it.work_with_slow_retries(2);
    it.until("all have run", |it| it.done == 60 && it.queues[0].retrying == 3).await;
    tab.visit("/batches/b").await;
    tab.follow("Done: 60").await;
    tab.until_shows("Page 1 of 2").await;
    tab.until_shows("\"<i>read</i>\"").await;
    tab.follow("Sort by cost").await;
    assert_eq!(tab.text("//tbody/tr[1]/td[last()]").await, "60");
    tab.check("jobs").await;
    tab.follow("Next").await;
    assert_eq!(tab.text("//tbody/tr[1]/td[last()]").await, "10");

    tab.visit("/batches/b").await;
    tab.follow("3 waiting to retry in drill.jobs").await;
    tab.until_shows("timed out").await;
    tab.check("jobs-retrying").await;
    tab.fill("search", "BAD pass").await;
    tab.follow("Filter").await;
    tab.until_shows("2 jobs").await;
    tab.click_on("Cancel these jobs").await;
    tab.until_shows("Cancel 2 jobs?").await;
    it.batch.submit([Act::Fail("a bad password, later".into())]).await.unwrap();
    it.until("another matches", |it| it.queues[0].retrying == 4).await;
    assert_eq!(tab.act("Cancel 2 jobs").await, "Cancelled 2 jobs.");
    tab.until_shows("a bad password, later").await;
    assert_fields(&it.status().await, json!({"cancelled": 2, "pending": 2}));

    let counted = ui.get("jobs/retry?batch=b").await;
    let answer = json!({"selection": counted["selection"]});
    assert_eq!(
        (&counted["count"], ui.post("jobs/retry", answer.clone()).await.1),
        (&json!(2), json!({"retried": 2}))
    );
    assert_eq!(ui.post("jobs/retry", answer).await.0, StatusCode::CONFLICT);
    assert_eq!(ui.post("jobs/cancel", json!({})).await.0, StatusCode::BAD_REQUEST);
    let printed = it.site.fedctl("jobs --batch b --state cancelled --json").await.lines();
    assert_eq!(ui.get("jobs?batch=b&state=cancelled").await["jobs"], json!(printed));
}

#[tokio::test]
async fn a_search_of_many_jobs_says_how_far_it_looked() {
    let it = BatchSite::new().await;
    Batch::new(&it.site.config(), "large")
        .unwrap()
        .submit((0..10_100).map(|n| result(format!("page-{n}"))))
        .await
        .unwrap();
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/jobs?search=page-").await;
    tab.until_shows("The search looked at only 10,000 jobs").await;
    tab.follow("Search them all").await;
    tab.until_shows("An action covers all 10,100").await;
    tab.until_lacks("The search looked at only").await;
    assert_eq!(
        tab.confirm("Cancel these jobs", "Cancel 10,100 jobs").await,
        "Cancelled 10,100 jobs."
    );
}
