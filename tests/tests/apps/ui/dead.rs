//! Dead jobs in the browser: their causes, and the actions that mend them.

use federation_sdk::JobId;
use federation_tests::*;
use serde_json::{Value, json};

use super::Ui;
use crate::batch_site::{BatchSite, assert_fields};

const MARKUP: &str = "<img src=x onerror=alert(1)> is not a scan";

pub fn awaiting(flag: &str, jobs: usize) -> Vec<Act> {
    vec![Act::RejectUntilFlag(flag.into()); jobs]
}

/// Has a worker reject these jobs, and stops it.
pub async fn park(site: &Site, acts: Vec<Act>) -> Vec<JobId> {
    let (before, worker) = (site.dead(|_| ()).await.len(), site.work(site.drill()));
    let ids = site.publish_all(acts).await;
    until("the jobs are dead", async || site.dead(|_| ()).await.len() == before + ids.len()).await;
    worker.stop().await;
    ids
}

/// The group of the cause with this many jobs.
async fn group_of(ui: &Ui, count: u64) -> String {
    let causes = ui.get("dead/drill").await["causes"].take();
    let cause = causes.as_array().unwrap().iter().find(|cause| cause["count"] == count);
    cause.unwrap()["group"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_batchs_dead_jobs_are_tried_mended_and_deleted() {
    let it = BatchSite::new().await;
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/dead").await;
    tab.until_shows("No dead jobs").await;
    tab.check("dead-empty").await;

    let _worker = it.work(4);
    it.submit([awaiting("a", 8), vec![Act::Reject(MARKUP.into()); 2]].concat(), "").await;
    it.wait(1).await;
    tab.until_shows("8 jobs, rejected in drill.jobs").await;
    tab.follow("drill").await;
    tab.until_shows("10 jobs with 2 causes").await;
    tab.until_shows(MARKUP).await;
    assert_has(&tab.act("Read again").await, "drill.dlq");
    tab.click_on("Samples").await;
    tab.until_shows(r#"{"reject_until_flag":"a"}"#).await;
    tab.check("dead-domain").await;
    let (large, small) = (group_of(&ui, 8).await, group_of(&ui, 2).await);
    let terminal = it.site.fedctl("dlq groups drill --json").await.exits(0).lines();
    assert_fields(&terminal[0], json!({"group": large, "count": 8}));

    tab.follow(&format!("Try five, then the rest of cause {large}")).await;
    tab.until_shows("Replayed 5 of 8 jobs: 5 died again.").await;
    tab.until_shows("The trial failed, so the rest were not sent. It left 3 jobs untouched").await;
    tab.check("action-failed").await;
    assert_eq!(it.runs(), 15);

    it.site.journal.raise("b");
    until("all are dead again", async || it.site.dead(|_| ()).await.len() == 10).await;
    ui.post("dead/drill/read", json!({})).await;
    tab.visit(&format!("/dead/drill?group={large}&batch=b")).await;
    tab.until_shows("8 jobs with this cause in batch b").await;
    let command = format!("dlq list drill --group {large} --batch=b");
    tab.until_shows(&command).await;
    assert_eq!(it.site.fedctl(&format!("{command} --json")).await.exits(0).lines().len(), 8);
    assert!(it.site.fedctl("dlq list drill --batch c --json").await.exits(0).lines().is_empty());
    tab.follow(&format!("Edit and replay of cause {large}")).await;
    tab.type_into("//textarea", "reject_until_flag").await;
    tab.follow("Try five, then the rest").await;
    tab.until_shows("Nothing was replayed. Line 1 of the fields: write FIELD=VALUE").await;
    tab.check("replay").await;
    tab.element("//textarea").await.send_keys("=b").await.unwrap();
    tab.follow("Try five, then the rest").await;
    tab.until_shows("Replayed 8 jobs: 8 succeeded.").await;
    tab.check("action-done").await;
    assert_has(&tab.shown().await, "--set reject_until_flag=<value>");
    tab.refresh().await.unwrap();
    assert_eq!(ui.get("actions").await.as_array().unwrap().len(), 2);
    assert_fields(&it.status().await, json!({"done": 8, "dead": 2}));

    tab.visit("/dead/drill").await;
    tab.until_shows("2 jobs with 1 cause").await;
    tab.confirm(&format!("Delete of cause {small}"), "Delete 2 jobs").await;
    tab.until_shows("Deleted 2 jobs.").await;
    tab.visit("/dead/drill").await;
    tab.until_shows("The queue drill.dlq is empty").await;
    assert!(it.site.dead(|_| ()).await.is_empty());

    until("the purge is on record", async || ui.get("actions").await[0]["phase"] == "ended").await;
    let record = "SELECT action || ': ' || detail FROM federation.activity WHERE subject = 'drill' ORDER BY id";
    let record: Vec<String> =
        sqlx::query_scalar(record).fetch_all(&mut it.database.connect().await).await.unwrap();
    assert_eq!(
        record,
        [
            &format!("replay-dlq: began with 8 jobs, group {large}"),
            "replay-dlq: replayed 5 of 8 jobs: 5 died again",
            &format!(
                "replay-dlq: began with 8 jobs, group {large}, batch b, set reject_until_flag"
            ),
            "replay-dlq: replayed 8 jobs: 8 succeeded",
            &format!("dlq purge: began with 2 jobs, group {small}"),
            "dlq purge: deleted 2 jobs",
        ]
    );
}

#[tokio::test]
async fn with_no_database_a_replay_is_steered_and_its_success_inferred() {
    let site = Site::new().await;
    let ids = park(&site, [awaiting("a", 7), vec![Act::Reject("for good".into())]].concat()).await;
    let (proxied, proxy) = site.proxied();
    let ui = Ui::start(&proxied, "").await;
    let tab = ui.browser().await;
    tab.visit(&format!("/jobs/{}", ids[7])).await;
    tab.until_shows(r#""reject": "for good""#).await;
    tab.check("job-plain").await;

    // With no worker the trial cannot end.
    tab.visit("/dead/drill").await;
    tab.follow("Try five, then the rest of all causes").await;
    tab.until_shows("Trying five").await;
    tab.until_shows("The success of 5 jobs can only be inferred").await;
    tab.check("action-trying").await;
    assert_has(&tab.act("Send the rest now").await, "Sending the rest");
    site.until_ready(QUEUE, 8).await;
    tab.visit("/dead").await;
    tab.until_shows("Replayed 8 jobs: 8 not ended yet.").await;

    site.journal.raise("a");
    let worker = site.work(site.drill());
    tab.until_shows("Replayed 8 jobs: 7 succeeded (inferred), 1 died again.").await;
    assert_eq!(site.journal.count(Mark::Done), 7);
    tab.until_shows("for good").await;
    tab.check("dead").await;
    worker.stop().await;

    // At one job a second, it is still sending when it is stopped.
    park(&site, awaiting("b", 150)).await;
    ui.post("dead/drill/read", json!({})).await;
    let group = group_of(&ui, 150).await;
    tab.visit(&format!("/dead/drill?group={group}")).await;
    tab.follow("Next").await;
    tab.until_shows("Page 2 of 3").await;
    tab.follow(&format!("Edit and replay of cause {group}")).await;
    tab.type_into("//input[@name='rate']", "1").await;
    tab.follow("Replay all 150").await;
    until("a job is sent", async || site.count(QUEUE).await.0 > 0).await;
    tab.act("Stop").await;
    tab.until_shows("It was stopped").await;
    tab.act("Stop watching").await;
    tab.until_shows("with no known outcome.").await;
    let action: Value = ui.get("actions").await[0].take();
    let sent = action["sent"].as_u64().unwrap() as usize;
    site.until_ready(QUEUE, sent as u32).await;
    assert_eq!((site.dead(|_| ()).await.len(), &action["left"]), (151 - sent, &json!(150 - sent)));

    ui.post("dead/drill/read", json!({})).await;
    proxy.set(Flow::Refusing);
    tab.visit("/dead/drill").await;
    tab.until_shows("The broker is not answering").await;
    tab.until_shows(&format!("{} jobs with 2 causes", 151 - sent)).await;
    tab.check("dead-broken").await;
}
