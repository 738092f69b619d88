//! A stage in which everything fails gets only a trickle, and replays run at the limit of dead jobs.

use federation_tests::*;
use serde_json::json;

use crate::batch_site::{BatchSite, assert_fields};

fn wrong_password(jobs: usize) -> Vec<Act> {
    vec![Act::FailUntilFlag("the password".into()); jobs]
}

#[tokio::test]
async fn a_wrong_password_spends_few_attempts_and_a_retry_ends_the_waits() {
    let it = BatchSite::new().await;
    it.submit(wrong_password(1000), "").await;
    let _worker = it.work_with_slow_retries(4);
    it.until("it is failing", |it| it.queues[0].is_failing).await;
    let stall = it.status().await["stalled"][0].take();
    assert_fields(
        &stall,
        json!({"reason": "failing", "queue": QUEUE, "error": "the password is wrong"}),
    );
    assert_eq!(it.site.fedctl("status --json").await.json()["queues"][0]["queue"], QUEUE);

    // Another batch passes it, while it goes on trying new jobs one at a time.
    let other = federation_sdk::Batch::new(&it.site.config(), "other").unwrap();
    other.submit(vec![Act::Succeed; 200]).await.unwrap();
    other.wait(|_| ()).await.unwrap();
    let tried = it.batch.status().await.unwrap().queues[0].retrying;
    it.until("it has tried two more", |it| it.queues[0].retrying >= tried + 2).await;
    assert!(it.runs() < 200 + 300, "{}", it.runs());
    let last = it.site.fedctl("jobs --batch b --sort newest --limit 1 --json").await.json();
    assert_eq!(
        it.site.fedctl(&format!("job {} --json", last["id"].as_str().unwrap())).await.json()["waiting_for"],
        "success"
    );

    it.site.journal.raise("the password");
    it.until("the new jobs have run", |it| it.pending == it.queues[0].retrying).await;
    let waiting = it.status().await;
    assert_eq!(waiting["stalled"], json!([]));
    assert_eq!(
        it.site.fedctl("retry --batch b --json").await.json()["retried"],
        waiting["pending"]
    );
    assert_eq!(it.wait(0).await["done"], 1000);
}

#[tokio::test]
async fn bad_records_and_a_few_failures_among_successes_are_no_failing_stage() {
    let it = BatchSite::new().await;
    let bad = vec![Act::Reject("blank".into()); 150];
    it.submit([bad, wrong_password(3), vec![Act::Succeed; 30]].concat(), "").await;
    let _worker = it.work_with_slow_retries(1);
    it.until("only the retries are left", |it| {
        assert!(!it.queues[0].is_failing);
        it.pending == 3 && it.queues[0].retrying == 3
    })
    .await;
    assert_has(
        &it.site.fedctl("status").await.stdout,
        "Batch b waits to retry 3 jobs in drill.jobs.\n  the password is wrong",
    );
}

#[tokio::test]
async fn jobs_that_all_need_a_second_attempt_still_finish() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::FailOnce; 300], "").await;
    let _worker = it.work(8);
    assert_eq!((it.wait(0).await["done"].as_u64(), it.runs()), (Some(300), 600));
}

#[tokio::test]
async fn at_the_limit_of_dead_jobs_canaries_and_replays_run_within_the_budget_and_nothing_else_does()
 {
    let it = BatchSite::new().await;
    let paid = Act::All(vec![Act::RejectUntilFlag("mended".into()), Act::AddCost(1.0)]);
    it.submit(vec![paid; 40], "--max-dead 6 --budget 4").await;
    let _worker = it.work(1);
    it.until("it has stopped", |it| it.paused.is_some() && it.held == it.pending).await;
    let dead = it.batch.status().await.unwrap().dead;
    it.site.journal.raise("mended");
    it.site.fedctl("batch finish b --canary 2").await;
    it.until("the budget is reached", |it| {
        it.paused == Some(federation_sdk::PauseReason::Budget) && it.held == it.pending
    })
    .await;
    assert_fields(&it.status().await, json!({"done": 4, "cost": 4.0, "dead": 0}));
    assert_eq!(it.runs() as u64, dead + 4);
}
