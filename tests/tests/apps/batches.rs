use std::{num::NonZeroU16, time::Duration};

use federation_sdk::{Batch, ErrorKind, JobId, PublishOptions, Worker};
use federation_tests::*;
use futures_util::future::join_all;
use serde_json::json;

use crate::site_with_ledger;

fn batch(site: &Site) -> Batch {
    Batch::new(&site.config(), "b").unwrap()
}

#[tokio::test]
async fn a_batch_survives_killed_workers_and_submitters_a_restart_and_a_purge() {
    let doubled = ordeal::batch_survives(&Site::new().await, 2000).await;
    assert!(doubled <= 16, "{doubled}");
}

#[tokio::test]
async fn many_processes_migrate_at_once() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    for ran in join_all([(); 8].map(|()| site.fedctl("batch list --json"))).await {
        assert_eq!(ran.exits(0).stdout, "");
    }
}

#[tokio::test]
async fn the_queue_gets_only_a_window_and_the_same_jobs_are_added_once() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let batch = batch(&site).with_window(NonZeroU16::new(8).unwrap());
    assert_eq!(batch.submit(vec![Act::Succeed; 50]).await.unwrap().added, 50);
    let again = batch.submit(vec![Act::Succeed; 51]).await.unwrap();
    assert_eq!((again.added, again.known, site.count(QUEUE).await.0), (1, 50, 8));
    let mut manifest = batch.manifest().await.unwrap();
    manifest.add_with(&Act::Succeed, PublishOptions::new().with_key("k")).await.unwrap();
    assert!(manifest.add_with(&Act::Panic, PublishOptions::new().with_key("k")).await.is_err());
    drop(manifest);
    assert_eq!(batch.finish().await.unwrap().republished, 8);
    assert_eq!(batch.forget().await.unwrap_err().kind(), ErrorKind::Busy);

    // A duplicate of a job that is done by the time it comes up.
    site.inject(QUEUE, [(site.peek(QUEUE).await.data, <_>::default())]).await;
    let worker = site.work(site.drill());
    site.journal.until(Mark::Done, 51).await;
    site.until_ready(QUEUE, 0).await;
    worker.stop().await;
    assert_eq!((site.journal.count(Mark::Started), batch.status().await.unwrap().done), (51, 51));
    site.fedctl("batch forget b").await.exits(0);
    assert_has(&site.fedctl("batch status b").await.exits(1).stderr, "no batch");
}

#[tokio::test]
async fn canaries_recover_the_mended_cause_and_run_only_five_of_the_other() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let jobs = ["paper", "ink"].map(|cause| vec![Act::RejectUntilFlag(cause.into()); 150]).concat();
    batch(&site).submit(jobs).await.unwrap();
    let _worker = site.work(site.drill());
    let status = site.fedctl("batch wait b --json").await.exits(1).json();
    assert_eq!(
        json!([status["dead"], status["causes"][0]["count"], status["causes"][1]["count"]]),
        json!([300, 150, 150])
    );
    site.until_ready("drill.dlq", 300).await;

    site.journal.raise("paper");
    let finished = site.fedctl("batch finish b --canary 5 --json").await.exits(1).json();
    assert_has(finished["still_failing"][0]["sample"]["error"].as_str().unwrap(), "no ink");
    let status = batch(&site).wait(|_| {}).await.unwrap();
    assert_eq!(
        (status.done, status.dead, site.journal.count(Mark::Started)),
        (150, 150, 300 + 150 + 5)
    );
    site.until_ready("drill.dlq", 150).await;
    assert_eq!(site.dead(|job| job.group()).await[0], status.causes[0].group);

    // A plain replay counts too.
    site.journal.raise("ink");
    site.fedctl("replay-dlq drill").await.exits(0);
    assert_eq!(site.fedctl("batch wait b --json").await.exits(0).json()["done"], 300);
    let story = site
        .fedctl(&format!("job {} --json", site.journal.lines(Mark::Done)[0].id))
        .await
        .exits(0)
        .json();
    let events: Vec<_> = story["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["what"].as_str().unwrap())
        .collect();
    assert_eq!(events, ["started", "dead", "resent", "started", "done"]);
}

#[tokio::test]
async fn a_batch_ends_with_its_last_follow_up_even_after_the_broker_is_wiped() {
    let (site, _database) = site_with_ledger(&[QUEUE, "drill.next"]).await;
    let parent = Act::FollowUp { queue: "drill.next".into(), act: Act::Succeed.into() };
    batch(&site).submit(vec![parent; 5]).await.unwrap();
    let _worker = site.work(site.drill());
    until("the parents are done", async || batch(&site).status().await.unwrap().done == 5).await;
    let status = batch(&site).status().await.unwrap();
    assert_eq!((status.total, status.done, status.pending), (10, 5, 5));
    site.delete("vhosts/{}").await;
    site.apply().await;
    assert_eq!(batch(&site).finish().await.unwrap().republished, 5);
    let _next = site.start("fedctl work drill.next -- true");
    assert_eq!(site.fedctl("batch wait b --json").await.exits(0).json()["done"], 10);
}

#[tokio::test]
async fn a_database_outage_holds_the_worker_and_spends_nothing() {
    let mut database = federation_sdk::testing::TestDatabase::start().unwrap();
    let site = Site::new().await.with("FEDERATION_DATABASE_URL", &database.url());
    let costly = Act::All(vec![Act::AwaitFlag("go".into()), Act::AddCost(1.0)]);
    batch(&site).submit([costly, Act::Succeed]).await.unwrap();
    database.stop();
    let worker = site.work(site.drill());
    worker.until(Seen::Connected, 1).await;
    database.restart().unwrap();
    site.journal.until(Mark::Started, 1).await;
    database.stop();
    site.journal.raise("go");
    worker.until(Seen::SettleFailed, 1).await;
    database.restart().unwrap();
    assert_eq!(batch(&site).wait(|_| {}).await.unwrap().done, 2);
    assert_eq!(
        site.journal.lines(Mark::Started).iter().map(|run| run.attempt).collect::<Vec<_>>(),
        [1, 1]
    );
}

#[tokio::test]
async fn a_checkpoint_survives_retries_and_replay_and_is_cleared_when_done() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let (worker, publisher) = (site.work(site.drill()), site.publisher().await);
    let keyed = || PublishOptions::new().with_key("k");
    publisher.publish_with(&Act::CountTo(5), keyed()).await.unwrap();
    worker.until(Seen::Error("at 3"), 1).await;
    site.fedctl("replay-dlq drill").await.exits(0);
    worker.until(Seen::Done, 1).await;
    publisher.publish_with(&Act::CountTo(2), keyed()).await.unwrap();
    worker.until(Seen::Done, 2).await;
    assert_eq!(
        site.journal.attempts(JobId::for_key(&QUEUE.parse().unwrap(), "k")),
        [1, 2, 3, 1, 2, 1, 2]
    );
}

#[tokio::test]
async fn a_follow_up_to_a_missing_queue_adds_no_row_and_a_delay_counts_from_the_submit() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let (batch, began) = (batch(&site), std::time::SystemTime::now());
    let mut manifest = batch.manifest().await.unwrap();
    let (job, delay) = (
        Act::FollowUp { queue: "drill.nowhere".into(), act: Act::Succeed.into() },
        Duration::from_secs(2),
    );
    manifest.add_with(&job, PublishOptions::new().with_delay(delay)).await.unwrap();
    manifest.submit().await.unwrap();
    site.work(site.drill()).until(Seen::Error("no route to queue drill.nowhere"), 2).await;
    assert_eq!(batch.status().await.unwrap().total, 1);
    assert!(site.journal.lines(Mark::Started)[0].at >= began + delay);
}

#[tokio::test]
async fn under_an_alarm_the_jobs_of_a_window_are_still_acked() {
    let broker = Broker::own();
    for slots in [1, 8] {
        let database = federation_sdk::testing::TestDatabase::start().unwrap();
        let site = Site::on(&broker, Queues::Quorum, &[QUEUE]).await;
        let site = site
            .with("FEDERATION_DATABASE_URL", &database.url())
            .with("AMQP_PUBLISH_TIMEOUT_SEC", "3");
        batch(&site).submit(vec![Act::Succeed; 300]).await.unwrap();
        broker.set_memory_alarm(true);
        let _worker = Running::start(Worker::new(site.config(), site.drill()).with_slots(slots));
        site.journal.until(Mark::Done, 8).await;
        broker.set_memory_alarm(false);
        assert_eq!(batch(&site).wait(|_| {}).await.unwrap().done, 300);
        assert_eq!(site.journal.count(Mark::Started), 300);
    }
}
