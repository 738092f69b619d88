//! Slots share the ledger's statements, and one job's trouble stays its own.

use federation_sdk::PublishOptions;
use federation_tests::*;
use serde_json::json;
use sqlx::Connection;

use crate::batch_site::{BatchSite, assert_fields, result};

const SLOTS: usize = 12;

fn after_flag(act: Act) -> Act {
    Act::All(vec![Act::AwaitFlag("go".into()), act])
}

#[tokio::test]
async fn a_locked_row_delays_neither_the_claims_nor_the_records_of_others() {
    let it = BatchSite::new().await;
    it.submit((0..SLOTS).map(|number| after_flag(result(number))), "").await;
    let mut connection = it.database.connect().await;
    let lock = "SELECT FROM federation.jobs ORDER BY seq LIMIT 1 FOR UPDATE";

    let mut transaction = connection.begin().await.unwrap();
    sqlx::query(lock).execute(&mut *transaction).await.unwrap();
    let _worker = it.work(SLOTS);
    it.site.journal.until(Mark::Started, SLOTS - 1).await;
    transaction.commit().await.unwrap();
    it.site.journal.until(Mark::Started, SLOTS).await;

    let mut transaction = connection.begin().await.unwrap();
    sqlx::query(lock).execute(&mut *transaction).await.unwrap();
    it.site.journal.raise("go");
    it.until("the others are recorded", |status| status.done == SLOTS as u64 - 1).await;
    assert_fields(&it.status().await, json!({"done": SLOTS - 1, "pending": 1}));
    transaction.commit().await.unwrap();
    it.wait(0).await;
    assert_eq!((it.results().await, it.runs()), ((0..SLOTS).collect(), SLOTS));
}

#[tokio::test]
async fn of_the_copies_of_a_job_that_arrive_together_one_runs() {
    let it = BatchSite::new().await;
    it.submit([after_flag(Act::Succeed)], "").await;
    let message = it.site.peek(QUEUE).await;
    it.site.inject(QUEUE, vec![(message.data, message.properties); SLOTS - 1]).await;
    let _worker = it.work(SLOTS);
    let waiting = async || it.site.count("drill.wait.5s").await.0 > 0;
    until("the other copies wait", waiting).await;
    it.site.journal.raise("go");
    assert_fields(&it.wait(0).await, json!({"done": 1}));
    assert_eq!(it.runs(), 1);
}

#[tokio::test]
async fn outcomes_that_end_together_each_reach_their_own_row() {
    let it = BatchSite::new().await;
    let large = "x".repeat(100_000);
    let mut acts = vec![Act::Reject("a NUL: \0".into()), Act::FailOnce, result(&*large)];
    acts.extend((acts.len()..SLOTS).map(result));
    it.submit(acts.into_iter().map(after_flag), "").await;
    let _worker = it.work(SLOTS);
    it.site.journal.until(Mark::Started, SLOTS).await;
    it.site.journal.raise("go");
    let status = it.wait(1).await;
    assert_fields(&status, json!({"done": SLOTS - 1, "dead": 1}));
    assert_has(&status["causes"].to_string(), "a NUL");
    let results = [json!(large)].into_iter().chain((3..SLOTS).map(|number| json!(number)));
    assert_eq!((it.results().await, it.runs()), (results.collect(), SLOTS + 1));
}

#[tokio::test]
async fn a_key_that_a_new_batch_gets_twice_is_one_job_in_any_chunk() {
    let it = BatchSite::new().await;
    let mut manifest = it.batch.manifest().await.unwrap();
    for number in (0..2500).chain([0, 2499]) {
        let key = PublishOptions::new().with_key(number.to_string());
        manifest.add_with(&result(number), key).await.unwrap();
    }
    let submitted = manifest.submit().await.unwrap();
    assert_eq!((submitted.added, submitted.differing), (2500, 0));
    assert_fields(&it.status().await, json!({"total": 2500}));
}
