//! `status` and `doctor` count the jobs that the ledger holds.

use std::num::NonZeroU16;

use federation_sdk::Batch;
use federation_tests::*;
use serde_json::json;

use super::{URL, status, until_found};
use crate::site_with_ledger;

#[tokio::test]
async fn held_jobs_are_counted_and_doctor_names_those_that_nobody_sends() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let batch = Batch::new(&site.config(), "b").unwrap().with_window(NonZeroU16::new(2).unwrap());
    batch.submit((0..9).map(Act::Sleep)).await.unwrap();
    site.until_ready(QUEUE, 2).await;
    let row = status(&site).await;
    assert_eq!((&row["held"], &row["condition"]), (&json!(7), &json!({"state": "no_worker"})));
    until("doctor counts both", async || {
        site.fedctl("doctor --file definitions.json")
            .await
            .stdout
            .contains("9 jobs are waiting. Start its worker")
    })
    .await;

    let without = site.with(URL, "").start("drill-worker");
    until_found(&site, &["problem unsent"]).await;
    drop(without);
    site.delete("queues/{}/drill.jobs").await;
    assert_has(
        &site.fedctl("doctor --file definitions.json").await.exits(1).stdout,
        "drill.jobs does not exist",
    );
}

#[tokio::test]
async fn due_tracked_jobs_are_counted_and_those_of_a_paused_batch_are_not() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let batch = Batch::new(&site.config(), "b").unwrap().with_window(NonZeroU16::MIN);
    batch.submit((0..5).map(Act::Sleep)).await.unwrap();
    batch.pause().await.unwrap();
    site.until_ready(QUEUE, 1).await;
    site.delete("queues/{}/drill.jobs/contents").await;
    let enqueue = r#"SELECT federation.enqueue('drill.jobs', '"succeed"', run_at => at)
                     FROM unnest(ARRAY[NULL, now() - interval '1 h', now() + interval '1 h']) AS at"#;
    database.execute(enqueue).await;
    assert_eq!(status(&site).await["held"], 2);
    until_found(&site, &["problem no_worker", "note batch"]).await;
    let _worker = site.start("drill-worker");
    site.journal.until(Mark::Done, 2).await;
    until_found(&site, &["note batch"]).await;
}
