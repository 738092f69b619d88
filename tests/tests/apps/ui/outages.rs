//! The dashboard while a server is away, and with no database at all.

use federation_tests::*;
use reqwest::StatusCode;
use serde_json::json;

use super::Ui;
use crate::batch_site::BatchSite;

#[tokio::test]
async fn a_page_names_the_server_that_is_away_and_shows_what_it_still_can() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::Succeed; 4], "").await;
    let (site, broker) = it.site.proxied();
    let postgres = Proxy::to(it.database.port());
    let site = site.with("FEDERATION_DATABASE_URL", &it.database.url_at(postgres.port));
    broker.set(Flow::Refusing);
    let mut ui = Ui::start(&site, "").await;
    let tab = ui.browser().await;
    tab.until_shows("The broker is not answering").await;
    tab.until_shows("0 of 4").await;
    tab.check("broker-down").await;
    assert_eq!(ui.try_get("queues").await.0, StatusCode::SERVICE_UNAVAILABLE);
    let overview = ui.get("overview").await;
    assert_eq!(overview["concerns"][0]["subject"], "broker");
    assert_eq!(overview["is_complete"], false);
    every_page_says(&ui, &site, "The broker is not answering").await;

    broker.set(Flow::Open);
    postgres.set(Flow::Refusing);
    tab.until_shows("Postgres is not answering").await;
    tab.until_lacks("The broker is not answering").await;
    tab.until_shows("drill.jobs no worker 4").await;
    tab.until_shows("0 of 4").await;
    tab.check("postgres-down").await;
    assert_eq!(ui.try_get("activity").await.0, StatusCode::SERVICE_UNAVAILABLE);
    every_page_says(&ui, &site, "Postgres is not answering").await;
    let without_readings = Ui::start(&site, "").await;
    let knows = async || without_readings.html("/").await.contains("Postgres is not answering");
    until("a new dashboard knows of the outage", knows).await;
    every_page_says(&without_readings, &site, "Postgres is not answering").await;
    assert_has(&without_readings.html("/batches/b/diff").await, "Postgres is not answering");
    tab.visit("/batches/b").await;
    assert_has(&tab.act("Pause").await, "That failed.");

    postgres.set(Flow::Open);
    tab.until_lacks("Postgres is not answering").await;
    ui.process.kill();
    tab.until_shows("The dashboard is not answering. What you see was read").await;
}

async fn every_page_says(ui: &Ui, site: &Site, words: &str) {
    let pages = "/batches /batches/b /jobs /limits /queues /queues/drill.jobs /workers /schedules /activity /doctor";
    for path in pages.split(' ') {
        let html = ui.html(path).await;
        assert_has(&html, words);
        assert_has(&html, "In a terminal");
        assert!(!html.contains(site.password()), "{path} has the password");
    }
}

#[tokio::test]
async fn queues_work_with_no_database_and_the_other_pages_say_what_they_need() {
    let site = Site::new().await;
    site.publish_all(vec![Act::Succeed; 2]).await;
    let ui = Ui::start(&site, "").await;
    let tab = ui.browser().await;
    tab.until_shows("drill.jobs has no worker 2 jobs are waiting").await;
    tab.follow("See the queue: drill.jobs").await;
    tab.until_shows("A pause needs a database").await;
    let _worker = site.work(site.drill());
    tab.until_shows("Waiting to run 0").await;
    tab.visit("/workers").await;
    tab.until_shows("Not known 1").await;
    for path in ["batches", "batches/b", "jobs", "limits", "schedules", "activity"] {
        tab.visit(&format!("/{path}")).await;
        tab.until_shows("This needs a database").await;
        assert_eq!(ui.try_get(path).await.0, StatusCode::NOT_IMPLEMENTED);
    }
    tab.check("no-database").await;
    let (_, refusal) = ui.post("queues/drill.jobs/pause", json!({})).await;
    assert_has(refusal["error"].as_str().unwrap(), "FEDERATION_DATABASE_URL is not set");
}
