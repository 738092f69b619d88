//! What a batch's status says of its stages, its time left and its stalls.

use std::time::Duration;

use federation_sdk::PublishOptions;
use federation_tests::*;
use serde_json::json;

use crate::batch_site::{BatchSite, NEXT, assert_fields, follow_up};

#[tokio::test]
async fn a_record_is_done_only_with_its_descendants_and_each_stage_is_counted() {
    let it = BatchSite::new().await;
    let parent = Act::All(vec![follow_up(NEXT, Act::Succeed), follow_up(NEXT, Act::Sleep(0))]);
    it.submit([parent.clone(), parent, Act::Succeed, Act::Reject("no".into())], "").await;
    let worker = it.work(1);
    worker.until(Seen::Finished, 4).await;
    let status = it.status().await;
    assert_fields(
        &status,
        json!({"records": 1, "records_submitted": 4, "cancelled": 0, "paused": null}),
    );
    assert_fields(&status["queues"][0], json!({"queue": QUEUE, "total": 4, "done": 3, "dead": 1}));
    assert_fields(&status["queues"][1], json!({"queue": NEXT, "total": 4, "pending": 4}));
    assert_eq!(it.batch.status().await.unwrap().time_left(), None);
    assert_has(&it.site.fedctl("batch status b").await.exits(0).stdout, "Records: 1 of 4 done");

    // With more unfinished records than descendants, the count is made in another way.
    worker.stop().await;
    it.submit(vec![Act::Sleep(1); 10], "").await;
    assert_fields(&it.status().await, json!({"records": 1, "records_submitted": 14}));
}

#[tokio::test]
async fn the_time_left_and_the_projected_cost_allow_for_jobs_that_do_not_exist_yet() {
    let it = BatchSite::new().await;
    let document = || Act::All(vec![Act::AddCost(1.0), Act::join(vec![Act::AddCost(0.5); 10])]);
    it.submit([document(), document()], "").await;
    let worker = it.work(2);
    it.wait(0).await;
    worker.stop().await;
    it.submit(vec![document(); 100], "").await;
    // The 24 jobs so far took 2,400 s, so the 1,176 to come need 117,600 s.
    let age =
        "UPDATE federation.jobs SET finished_at = now() - interval '2400 s' WHERE state = 'done'";
    it.database.execute(age).await;
    let status = it.batch.status().await.unwrap();
    assert_eq!((status.pending, status.cost, status.projected_cost), (98, 12.0, Some(600.0)));
    assert!((117_600..130_000).contains(&status.time_left().unwrap().as_secs()), "{status:?}");
}

#[tokio::test]
async fn the_time_left_is_at_least_that_of_a_delay_or_a_retry() {
    let hour = Duration::from_secs(3600);
    let delayed = (Act::Sleep(0), PublishOptions::new().with_delay(hour));
    for (act, options) in [delayed, (Act::RetryAfter(vec![3_600_000]), PublishOptions::new())] {
        let it = BatchSite::new().await;
        let mut manifest = it.batch.manifest().await.unwrap();
        manifest.add(&Act::Succeed).await.unwrap();
        manifest.add_with(&act, options).await.unwrap();
        manifest.submit().await.unwrap();
        let worker = it.work(1);
        it.until("one job waits", |it| it.done == 1 && it.queues[0].delayed == 1).await;
        worker.stop().await;
        let status = it.status().await;
        assert_eq!(status["stalled"], json!([]));
        assert!(status["seconds_left"].as_u64() > Some(3000), "{status}");
    }
}

#[tokio::test]
async fn status_and_wait_name_a_queue_that_has_no_worker_is_paused_or_holds() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::UnavailableUntilFlag("up".into()); 30], "").await;
    let stall = json!({"reason": "queue", "queue": QUEUE, "condition": {"state": "no_worker"}});
    until("it says so", async || it.status().await["stalled"] == json!([stall])).await;
    let waiting = it.site.start("fedctl batch wait b");
    waiting.until_logged("Stalled: drill.jobs has no worker").await;
    it.site.fedctl(&format!("pause {QUEUE}")).await.exits(0);
    waiting.until_logged("`fedctl resume drill.jobs` goes on").await;
    assert_has(&it.site.fedctl("batch list").await.stdout, "stalled");
    let _worker = it.work(1);
    it.site.fedctl(&format!("resume {QUEUE}")).await.exits(0);
    waiting.until_logged("Stalled: drill.jobs is holding").await;
    it.site.journal.raise("up");
    waiting.ended().await.exits(0);
}
