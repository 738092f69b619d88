//! A batch that says "done" ran its payloads, whatever was forgotten, edited or lost.

use federation_sdk::{Envelope, JobId};
use federation_tests::*;
use serde_json::{Value, json};

use crate::site_with_ledger;

/// Submits `count` jobs whose keys are their numbers.
async fn submit(site: &Site, batch: &str, text: &str, count: usize) -> Ran {
    let lines: String =
        (0..count).map(|n| format!("{}\n", json!({"n": n, "text": text}))).collect();
    site.write("jobs.jsonl", lines);
    site.fedctl(&format!("batch submit {batch} {QUEUE} jobs.jsonl --key n --json")).await.exits(0)
}

/// A worker that prints each payload, and rejects those with "bad" in them.
fn work(site: &Site) -> Process {
    let script = r#"read -r job; echo "$job"; case $job in *bad*) exit 65; esac"#;
    Process::start(site.command(&format!("fedctl work {QUEUE} -- sh -c")).arg(script))
}

async fn status(site: &Site, batch: &str) -> Value {
    site.fedctl(&format!("batch status {batch} --json")).await.exits(0).json()
}

async fn wait(site: &Site, code: i32) -> Value {
    site.fedctl("batch wait b --json").await.exits(code).json()
}

/// The events of the job with key 0.
async fn history(site: &Site) -> (Value, Vec<String>) {
    let id = JobId::for_key(&QUEUE.parse().unwrap(), "0");
    let job = site.fedctl(&format!("job {id} --json")).await.exits(0).json();
    let events =
        job["events"].as_array().unwrap().iter().map(|it| it["what"].as_str().unwrap().to_owned());
    let envelope = Envelope::decode(job["body"].as_str().unwrap().as_bytes()).unwrap();
    (envelope.payload().unwrap(), events.collect())
}

#[tokio::test]
async fn a_forgotten_batchs_messages_claim_nothing_in_a_new_one() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    submit(&site, "b", "old", 25).await;
    site.fedctl("batch forget b --yes").await.exits(0);
    submit(&site, "b", "new", 20).await;
    let worker = work(&site);
    assert_eq!(wait(&site, 0).await["done"], 20);
    let runs = |text| worker.output().matches(text).count();
    assert_eq!((runs("new"), runs("old"), &status(&site, "b").await["total"]), (20, 0, &json!(20)));
}

#[tokio::test]
async fn a_run_of_a_forgotten_batch_neither_ends_nor_joins_a_new_one() {
    let (site, _database) = site_with_ledger(&[QUEUE, "drill.next"]).await;
    let follow_up = Act::FollowUp { queue: "drill.next".into(), act: Act::Succeed.into() };
    site.write(
        "jobs.jsonl",
        json!(Act::All(vec![Act::AwaitFlag("go".into()), follow_up])).to_string(),
    );
    let submit = format!("batch submit b {QUEUE} jobs.jsonl");
    site.fedctl(&submit).await.exits(0);
    let worker = site.start("drill-worker");
    site.journal.until(Mark::Started, 1).await;
    site.fedctl("batch forget b --yes").await.exits(0);
    site.fedctl(&submit).await.exits(0);
    worker.terminate();
    worker.until_logged("stopping").await;
    site.journal.raise("go");
    worker.ended().await.exits(0);
    assert_eq!(site.count("drill.next").await.0, 0);
    let status = status(&site, "b").await;
    assert_eq!(json!([status["total"], status["done"]]), json!([1, 0]));
}

#[tokio::test]
async fn a_batch_job_that_kills_five_workers_is_dead_as_crashed() {
    let kinds = [Queues::Quorum, Queues::Classic].map(async |kind| {
        let database = Database::shared().await;
        let site = Site::on(Broker::shared(), kind, &[QUEUE]).await;
        let site = site.with("FEDERATION_DATABASE_URL", &database.url());
        site.write("jobs.jsonl", json!(Act::Abort).to_string());
        site.fedctl(&format!("batch submit b {QUEUE} jobs.jsonl")).await.exits(0);
        for _ in 1..5 {
            site.start("drill-worker").ended().await;
            database.lapse_leases().await;
        }
        site.start("drill-worker").ended().await;
        // The next worker comes while the fifth one's lease is in force.
        let mut worker = site.start("drill-worker");
        site.until_ready("drill.wait.5s", 1).await;
        database.lapse_leases().await;
        until("it is parked or run", async || {
            worker.has_ended() || site.count("drill.dlq").await.0 == 1
        })
        .await;
        assert_eq!(site.journal.count(Mark::Started), 5);
        assert_eq!(wait(&site, 1).await["causes"][0]["reason"], "crashed");
    });
    futures_util::future::join_all(kinds).await;
}

#[tokio::test]
async fn the_ledger_holds_an_edited_payload_and_the_old_one_never_runs_again() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    submit(&site, "b", "bad", 1).await;
    let worker = work(&site);
    site.until_ready("drill.dlq", 1).await;
    let exported = site.fedctl("dlq export drill").await.exits(0).stdout;
    site.write("edited.jsonl", exported.replace("\"bad\"", "\"bad, but edited\""));
    site.fedctl("publish --envelopes edited.jsonl").await.exits(0);
    site.until_ready("drill.dlq", 2).await;
    assert_eq!(history(&site).await.0["text"], "bad, but edited");

    site.fedctl("replay-dlq drill").await.exits(0);
    wait(&site, 1).await;
    site.fedctl("batch finish b").await.exits(0);
    wait(&site, 1).await;
    let runs = |text| worker.output().matches(text).count();
    assert_eq!((runs("\"bad\""), runs("edited")), (1, 3));
    assert_eq!(history(&site).await.1[..4], ["started", "dead", "edited", "started"]);
}

#[tokio::test]
async fn a_dead_job_that_is_published_to_another_queue_runs_there() {
    let (site, _database) = site_with_ledger(&[QUEUE, "drill.next"]).await;
    submit(&site, "b", "bad", 1).await;
    let _workers = [work(&site), site.start("fedctl work drill.next -- true")];
    site.until_ready("drill.dlq", 1).await;
    site.write("dead.jsonl", site.fedctl("dlq export drill").await.exits(0).stdout);
    site.fedctl("publish drill.next dead.jsonl --envelopes").await.exits(0);
    until("it is done", async || status(&site, "b").await["done"] == 1).await;
}

#[tokio::test]
async fn a_batch_that_is_forgotten_during_a_wait_is_not_taken_for_done() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    submit(&site, "b", "never run", 1).await;
    let waiting = site.start("fedctl batch wait b");
    waiting.until_logged("has no worker").await;
    site.fedctl("batch forget b --yes").await.exits(0);
    assert_has(&waiting.ended().await.exits(1).stderr, "there is no batch");
}

#[tokio::test]
async fn a_submit_says_how_many_known_keys_came_with_another_payload() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    submit(&site, "b", "old", 3).await;
    let corrected = submit(&site, "b", "new", 5).await;
    assert_eq!(corrected.json(), json!({"name": "b", "added": 2, "known": 3, "differing": 3}));
    assert_has(&corrected.stderr, "payloads of 3 differ");
    // The order of a payload's members is no difference.
    site.write("same.jsonl", r#"{"text": "old", "n": 0}"#);
    let same = site.fedctl(&format!("batch submit b {QUEUE} same.jsonl --key n --json")).await;
    assert_eq!(same.exits(0).json()["differing"], 0);
}

#[tokio::test]
async fn finish_resends_each_batch_of_a_shared_queue_that_was_purged() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    submit(&site, "a", "first", 4).await;
    submit(&site, "b", "second", 4).await;
    site.delete(&format!("queues/{{}}/{QUEUE}/contents")).await;
    for batch in ["a", "a", "b"] {
        let finished = site.fedctl(&format!("batch finish {batch} --json")).await.exits(0).json();
        assert_eq!(finished["republished"], 4, "batch {batch}");
    }
    let worker = work(&site);
    assert_eq!(wait(&site, 0).await["done"], 4);
    assert_eq!(
        (worker.output().lines().count(), &status(&site, "a").await["done"]),
        (8, &json!(4))
    );
}

#[tokio::test]
async fn finish_neither_hurries_a_retry_nor_gives_it_fresh_attempts() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.write("jobs.jsonl", json!(Act::RetryAfter(vec![4000])).to_string());
    site.fedctl(&format!("batch submit b {QUEUE} jobs.jsonl")).await.exits(0);
    let worker = site.start("drill-worker");
    worker.until_logged("will retry").await;
    site.fedctl("batch finish b").await.exits(0);
    wait(&site, 0).await;
    let runs = site.journal.lines(Mark::Started);
    assert_eq!(runs.iter().map(|run| run.attempt).collect::<Vec<_>>(), [1, 2]);
    assert!(runs[1].at.duration_since(runs[0].at).unwrap().as_millis() >= 4000);
}

#[tokio::test]
async fn a_ticket_that_expires_is_sent_again_and_its_copy_in_the_dlq_runs_nothing() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.set_policy(QUEUE, json!({"message-ttl": 100})).await;
    site.write("jobs.jsonl", json!(Act::Succeed).to_string());
    site.fedctl(&format!("batch submit b {QUEUE} jobs.jsonl")).await.exits(0);
    site.until_ready("drill.dlq", 1).await;
    site.delete("policies/{}/test").await;
    let _worker = site.with("DRILL_RESCUE_MS", "1000").start("drill-worker");
    wait(&site, 0).await;
    assert_has(&site.fedctl("replay-dlq drill").await.exits(0).stdout, "without a run");
    site.until_ready("drill.dlq", 0).await;
    assert_eq!(site.journal.count(Mark::Started), 1);
}

#[tokio::test]
async fn a_message_of_another_client_that_names_a_batch_is_a_plain_job() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    submit(&site, "b", "own", 1).await;
    let body = json!({"v": 1, "id": uuid::Uuid::new_v4(), "queue": QUEUE, "batch": "b",
                      "created_at": "2026-12-25T17:00:00Z", "payload": "foreign"});
    site.inject(QUEUE, [(body.to_string().into(), <_>::default())]).await;
    let worker = work(&site);
    until("both have run", async || worker.output().lines().count() == 2).await;
    assert_eq!(wait(&site, 0).await["total"], 1);
}
