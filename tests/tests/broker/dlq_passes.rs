//! Passes over a dead-letter queue that is slow, down or large, and passes that are cut short.

use std::{cell::Cell, collections::HashSet, pin::pin};

use federation_sdk::PublishOptions;
use federation_tests::*;
use futures_util::{StreamExt, stream};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const DLQ: &str = "drill.dlq";
const MIB: usize = 1024 * 1024;

/// Puts jobs in the drill's DLQ, as if they had died in `queue`.
pub async fn park(site: &Site, queue: &str, payloads: impl IntoIterator<Item = Value>) {
    let mut headers = FieldTable::default();
    for (name, value) in [("fed-queue", queue), ("fed-reason", "rejected")] {
        headers.insert(name.into(), AMQPValue::LongString(value.into()));
    }
    let properties = BasicProperties::default().with_headers(headers);
    let message = |payload| (crate::envelope(payload).1, properties.clone());
    site.inject(DLQ, payloads.into_iter().map(message)).await;
}

pub fn small(count: usize) -> Vec<Value> {
    vec![json!(Act::Succeed); count]
}

async fn dead_by_status(site: &Site) -> Value {
    site.fedctl("status --json").await.exits(0).json()["domains"][0]["dead"].clone()
}

fn interrupt(process: &Process) {
    kill_process(Pid::from_raw(process.id() as i32).unwrap(), Signal::INT).unwrap();
}

#[tokio::test]
async fn a_slow_dlq_is_waited_for_and_status_calls_it_unknown() {
    let site = Site::new().await;
    park(&site, QUEUE, small(50)).await;
    Broker::shared().suspend_queue(&site.vhost, DLQ);
    let list = site.start("fedctl dlq list drill --json");
    until("the pass has begun", async || {
        let queues = site.get("queues/{}?disable_stats=true").await.to_string();
        queues.contains("~drill.lock") || list.figure("VmRSS") == 0
    })
    .await;
    let dead = dead_by_status(&site).await;
    Broker::shared().resume_queue(&site.vhost, DLQ);
    assert_eq!((list.ended().await.exits(0).lines().len(), dead), (50, Value::Null));
}

#[tokio::test]
async fn a_dlq_without_a_leader_never_passes_for_an_empty_one() {
    let site = Site::new().await;
    park(&site, QUEUE, small(3)).await;
    Broker::shared().stop_queue(&site.vhost, DLQ);
    for command in ["dlq export drill", "replay-dlq drill"] {
        assert_has(&site.fedctl(command).await.exits(1).stderr, "cannot read all of drill.dlq");
    }
    // RabbitMQ 4 reports a queue as down only when its nodes are.
    if Broker::shared().version().await < [4, 0] {
        assert_eq!(dead_by_status(&site).await, Value::Null);
    }
    site.delete("vhosts/{}").await;
}

#[tokio::test]
async fn large_jobs_behind_small_ones_are_read_whole_in_bounded_memory() {
    let site = Site::new().await;
    park(&site, QUEUE, small(700)).await;
    park(&site, QUEUE, (0..40).map(|_| json!("x".repeat(4 * MIB)))).await;
    let (mut list, mut peak_kib) = (site.start("fedctl dlq list drill --json"), 0);
    until("it ends", async || {
        peak_kib = peak_kib.max(list.figure("VmHWM"));
        list.has_ended()
    })
    .await;
    // A damaged body would get an id of version 5, made from its bytes.
    let ids = list.ended().await.exits(0).lines().into_iter().map(|line| line["id"].to_string());
    assert_eq!(ids.filter(|id| &id[15..16] == "4").collect::<HashSet<_>>().len(), 740);
    assert!(peak_kib < 110 * 1024, "{peak_kib} KiB for 160 MiB of jobs");
    site.delete("vhosts/{}").await;
}

#[tokio::test]
async fn publish_all_takes_no_more_large_jobs_than_its_window_has_bytes_for() {
    let (site, taken) = (Site::new().await, Cell::new(0));
    let publisher = site.publisher().await;
    let jobs = stream::iter(0..12).map(|_| {
        taken.set(taken.get() + 1);
        (Act::Reject("x".repeat(2 * MIB)), PublishOptions::new())
    });
    let mut results = pin!(publisher.publish_all_with(jobs));
    results.next().await.unwrap().unwrap();
    assert_eq!(taken.get(), 8);
    assert_eq!(results.map(Result::unwrap).count().await, 11);
    site.delete("vhosts/{}").await;
}

/// Asserts that every job is in exactly one place, and that the report says which.
async fn assert_settled(site: &Site, ran: &Ran, total: usize) {
    let (report, left) = (ran.json(), site.dead(|job| job.id()).await.len());
    assert!(left > 0 && report["is_complete"] == false, "{ran:?}");
    assert_eq!(report["replayed"], total - left);
    assert_eq!(site.count(QUEUE).await.0 as usize, total - left);
}

#[tokio::test]
async fn ctrl_c_on_a_replay_doubles_no_job_and_says_how_far_it_got() {
    for site in Site::of_both_kinds().await {
        park(&site, QUEUE, small(3000)).await;
        let replay = site.start("fedctl replay-dlq drill --rate 300 --json");
        until("it is under way", async || site.count(QUEUE).await.0 >= 100).await;
        interrupt(&replay);
        let ran = replay.ended().await.exits(1);
        assert_has(&ran.stderr, "interrupted");
        assert_settled(&site, &ran, 3000).await;
    }
}

#[tokio::test]
async fn a_replay_that_fails_settles_the_jobs_that_it_has_sent() {
    let site = Site::on(Broker::shared(), Queues::Quorum, &[QUEUE, "drill.slow"]).await;
    park(&site, "drill.slow", small(1)).await;
    park(&site, QUEUE, small(6)).await;
    Broker::shared().suspend_queue(&site.vhost, "drill.slow");
    let hasty = site.with("AMQP_PUBLISH_TIMEOUT_SEC", "3");
    let ran = hasty.fedctl("replay-dlq drill --json").await.exits(1);
    Broker::shared().resume_queue(&site.vhost, "drill.slow");
    assert_has(&ran.stderr, "the replay stopped after");
    assert_settled(&site, &ran, 7).await;
}

#[tokio::test]
async fn ctrl_c_on_a_purge_says_how_many_jobs_are_gone() {
    let site = Site::new().await;
    park(&site, QUEUE, small(10_000)).await;
    let purge = site.start("fedctl dlq purge drill --yes --json");
    let counter = federation_sdk::internal::Counter::connect(&site.config()).await.unwrap();
    until("it is under way", async || counter.count(DLQ).await.unwrap().unwrap().0 < 9990).await;
    interrupt(&purge);
    let ran = purge.ended().await;
    let left = site.dead(|job| job.id()).await.len();
    assert_eq!(ran.exits((left > 0).into()).json()["purged"], 10_000 - left);
}
