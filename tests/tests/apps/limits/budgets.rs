use federation_tests::*;
use serde_json::json;

use super::callers;
use crate::batch_site::{BatchSite, assert_fields};

async fn until_stopped(it: &BatchSite) {
    it.until("it has stopped at its budget", |it| it.paused.is_some() && it.running == 0).await;
}

#[tokio::test]
async fn with_estimates_a_batch_stops_just_under_its_budget_and_goes_on_when_that_is_raised() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let call = Call { estimate: Some(2.0 * PRICE), ..provider.call("a").doing(Act::Sleep(50)) };
    it.submit(callers(call, 100), "--budget 0.03").await;
    let _workers = [it.work(30), it.work(30)];
    until_stopped(&it).await;
    assert_fields(
        &it.status().await,
        json!({"cost": 0.029, "paused": "budget", "done": 29, "dead": 0}),
    );
    assert_eq!(provider.bill().len(), 29);
    it.site.fedctl("batch resume b --budget 1").await.exits(0);
    assert_eq!(it.wait(0).await["cost"], 0.1);
    assert!(it.site.journal.lines(Mark::Started).iter().all(|line| line.attempt == 1));
    assert_eq!(it.batch.spend().await.unwrap()[0].calls, 100);
}

#[tokio::test]
async fn a_dead_workers_reservation_comes_back() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let call =
        Call { estimate: Some(0.6), ..provider.call("a").doing(Act::AwaitFlag("go".into())) };
    it.submit(callers(call, 2), "--budget 1").await;
    let mut doomed = it.site.start("drill-worker");
    provider.until_called(1).await;
    let _worker = it.work(2);
    it.site.journal.until(Mark::Started, 2).await;
    assert_eq!(provider.bill().len(), 1);
    doomed.kill();
    it.database.lapse_leases().await;
    it.site.journal.raise("go");
    it.wait(0).await;
    let app = tracked::Application { database: it.database };
    assert_eq!(app.count("federation.batches WHERE reserved <> 0").await, 0);
}

#[tokio::test]
async fn without_estimates_a_job_stops_at_its_next_step() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.submit([Act::All(callers(provider.call("a"), 12).collect())], "--budget 0.002").await;
    let _worker = it.work(1);
    until_stopped(&it).await;
    assert_eq!(provider.bill().len(), 2);
    it.site.fedctl("batch resume b --budget 1").await.exits(0);
    it.wait(0).await;
    assert_eq!(provider.bill().len(), 12);
}

#[tokio::test]
async fn steps_that_wait_for_a_limit_stop_at_the_budget_and_at_a_pause() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.site.fedctl("limit set llm --calls 1/400ms").await.exits(0);
    it.submit(callers(provider.call("a").under("llm", 0), 30), "--budget 0.002").await;
    let _worker = it.work(30);
    until_stopped(&it).await;
    assert!(provider.bill().len() <= 3, "{}", provider.bill().len());
    it.site.fedctl("batch resume b --budget 1").await.exits(0);
    provider.until_called(4).await;
    it.batch.pause().await.unwrap();
    let before = provider.bill().len();
    until_stopped(&it).await;
    assert!(provider.bill().len() <= before + 1);
}

#[tokio::test]
async fn the_stall_names_the_estimate_that_did_not_fit() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.submit([Call { estimate: Some(3.0), ..provider.call("a") }.into()], "--budget 2").await;
    let _worker = it.work(1);
    until_stopped(&it).await;
    assert_eq!(it.status().await["stalled"][0]["estimate"], 3.0);
    assert_has(&it.site.fedctl("batch status b").await.stdout, "a step needs up to 3");
}
