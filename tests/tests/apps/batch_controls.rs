//! One batch is paused, cancelled or held to its limits, while its queue goes on.

use federation_sdk::Batch;
use federation_tests::*;
use serde_json::json;

use crate::batch_site::{BatchSite, assert_fields, follow_up};

/// Runs another batch on the queue to its end.
async fn run_other_batch(it: &BatchSite, jobs: usize) {
    let other = Batch::new(&it.site.config(), "other").unwrap();
    other.submit(vec![Act::Succeed; jobs]).await.unwrap();
    it.site.fedctl("batch wait other").await.exits(0);
}

#[tokio::test]
async fn a_paused_batch_steps_aside_for_another_and_goes_on_when_resumed() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::Succeed; 30], "").await;
    let paused = it.site.fedctl("batch pause b --json").await.exits(0).json();
    assert_fields(&paused, json!({"paused": "requested", "pending": 30}));
    let _worker = it.work(2);
    run_other_batch(&it, 5).await;
    // Its messages have gone back to the ledger, so none of them can loop through the broker.
    it.until("the ledger holds every job", |status| status.held == 30).await;
    assert_eq!((it.runs(), it.site.count(QUEUE).await.0), (5, 0));
    assert_fields(
        &it.status().await,
        json!({"seconds_left": null, "stalled": [{"reason": "paused"}]}),
    );

    let wait = it.site.start("fedctl batch wait b --json");
    wait.until_logged("the batch is paused. `fedctl batch resume b`").await;
    it.site.fedctl("batch resume b").await.exits(0);
    assert_fields(&wait.ended().await.exits(0).json(), json!({"done": 30, "paused": null}));
    assert_eq!(it.runs(), 35);
    assert!(it.site.journal.lines(Mark::Started).iter().all(|run| run.attempt == 1));
}

#[tokio::test]
async fn a_pause_lets_a_running_job_finish_and_holds_its_follow_up() {
    let it = BatchSite::new().await;
    let job = Act::All(vec![Act::AwaitFlag("go".into()), follow_up(QUEUE, Act::Succeed)]);
    it.submit([job], "").await;
    let _worker = it.work(2);
    it.site.journal.until(Mark::Started, 1).await;
    it.site.fedctl("batch pause b").await.exits(0);
    it.site.journal.raise("go");
    it.until("the running job is done", |status| status.done == 1).await;
    run_other_batch(&it, 1).await;
    assert_fields(&it.status().await, json!({"done": 1, "pending": 1, "running": 0}));
    it.site.fedctl("batch resume b").await.exits(0);
    assert_eq!(it.wait(0).await["done"], 2);
}

#[tokio::test]
async fn a_cancel_asks_first_and_then_stops_the_batch_alone() {
    let it = BatchSite::new().await;
    it.submit([vec![Act::AwaitCancel], vec![Act::Succeed; 2500]].concat(), "--window 20").await;
    let _worker = it.work(1);
    it.site.journal.until(Mark::Started, 1).await;
    let refused = it.site.fedctl("batch cancel b").await.exits(1);
    assert_has(&refused.stderr, "2501 pending jobs, which cannot be undone: give --yes");
    assert_eq!(it.status().await["is_cancelled"], false);

    let wait = it.site.start("fedctl batch wait b");
    it.site.fedctl("batch cancel b --yes").await.exits(0);
    assert_has(&wait.ended().await.exits(1).stdout, "The batch is cancelled.");
    run_other_batch(&it, 5).await;
    let status = it.status().await;
    assert_fields(&status, json!({"pending": 0, "dead": 0, "is_cancelled": true, "stalled": []}));
    assert!(status["cancelled"].as_u64() >= Some(2500));
    assert_eq!(it.runs(), 6);
    for command in ["resume b", "pause b", &format!("submit b {QUEUE} jobs.json")] {
        assert_has(
            &it.site.fedctl(&format!("batch {command}")).await.exits(1).stderr,
            "is cancelled",
        );
    }
    assert_has(&it.site.fedctl("batch list").await.exits(0).stdout, "cancelled");
}

#[tokio::test]
async fn forget_points_to_cancel_after_which_nothing_runs() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::Succeed; 10], "").await;
    let refused = it.site.fedctl("batch forget b").await.exits(1);
    assert_has(&refused.stderr, "They never run");
    assert_has(&refused.stderr, "`fedctl batch cancel b`");
    it.site.fedctl("batch cancel b --yes").await.exits(0);
    it.site.fedctl("batch forget b").await.exits(0);
    let _worker = it.work(1);
    run_other_batch(&it, 1).await;
    assert_eq!(it.runs(), 1);
}

#[tokio::test]
async fn a_batch_pauses_at_its_budget_and_overshoots_by_the_running_jobs_at_most() {
    const SLOTS: usize = 4;
    let it = BatchSite::new().await;
    it.submit(vec![Act::AddCost(0.1); 60], "--budget 2").await;
    let _worker = it.work(SLOTS);
    it.until("it has stopped", |it| it.paused.is_some() && it.held == it.pending).await;
    let (status, runs) = (it.status().await, it.runs());
    assert!((20..20 + SLOTS).contains(&runs), "{runs}");
    let cost = runs as f64 / 10.0;
    assert_fields(&status, json!({"paused": "budget", "budget": 2.0, "cost": cost}));
    assert_eq!(status["stalled"], json!([{"reason": "budget", "budget": 2.0, "cost": cost}]));
    let text = it.site.fedctl("batch status b").await.exits(0).stdout;
    assert_has(&text, "of a budget of 2; projected total 6, which is over the budget");

    assert_has(&it.site.fedctl("batch resume b").await.exits(1).stderr, "higher budget");
    it.site.fedctl("batch resume b --budget 10").await.exits(0);
    assert_fields(&it.wait(0).await, json!({"cost": 6.0, "projected_cost": 6.0, "budget": 10.0}));
}

#[tokio::test]
async fn failed_attempts_count_against_the_budget() {
    let it = BatchSite::new().await;
    it.submit([Act::All(vec![Act::AddCost(1.0), Act::Fail("no".into())])], "--budget 2").await;
    let _worker = it.work(1);
    it.until("it has stopped", |it| it.paused.is_some() && it.held == 1).await;
    assert_fields(&it.status().await, json!({"paused": "budget", "cost": 2.0, "dead": 0}));
    assert_eq!(it.runs(), 2);
}

#[tokio::test]
async fn a_batch_pauses_at_its_limit_of_dead_jobs_and_goes_on_once_they_are_mended() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::RejectUntilFlag("mended".into()); 40], "--max-dead 3").await;
    let _worker = it.work(1);
    it.until("it has stopped", |it| it.paused.is_some() && it.held == it.pending).await;
    assert_fields(
        &it.status().await,
        json!({"paused": "max_dead", "dead": 3, "stalled": [{"reason": "max_dead", "max_dead": 3}]}),
    );
    it.site.fedctl("batch resume b").await.exits(1);
    it.site.fedctl("batch resume b --max-dead 5").await.exits(0);
    it.until("it has stopped again", |it| it.paused.is_some() && it.held == it.pending).await;
    assert_eq!(it.runs(), 5);

    it.site.journal.raise("mended");
    it.site.fedctl("batch finish b").await.exits(0);
    it.site.fedctl("batch resume b").await.exits(0);
    assert_eq!(it.wait(0).await["done"], 40);
}

#[tokio::test]
async fn a_limit_that_is_no_positive_number_is_a_usage_error() {
    let site = Site::new().await;
    for limit in ["--budget 0", "--budget -1", "--budget NaN", "--budget 1,5", "--max-dead 0"] {
        let ran = site.fedctl(&format!("batch submit b {QUEUE} {limit}")).await.exits(2);
        assert_has(&ran.stderr, "invalid value");
    }
}

#[tokio::test]
async fn urgent_records_pass_those_that_the_batch_holds() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::Succeed; 20], "--window 1").await;
    it.submit([Act::Reject("urgent".into())], "--priority high --max-dead 1").await;
    let _worker = it.work(1);
    it.until("the urgent job has run", |status| status.dead == 1).await;
    // From 4.0 on, it also passes the one job that is already in the broker.
    let runs = if Broker::shared().version().await >= [4, 0] { 1 } else { 2 };
    assert_eq!(it.runs(), runs);
}

#[tokio::test]
async fn a_submit_that_raises_the_budget_resumes_the_batch() {
    let (it, jobs) = (BatchSite::new().await, vec![Act::AddCost(1.0); 4]);
    it.submit(jobs.clone(), "--budget 2").await;
    let _worker = it.work(1);
    it.until("it has stopped", |it| it.paused.is_some()).await;
    it.submit(jobs.clone(), "--budget 2").await;
    assert_eq!(it.status().await["paused"], "budget");
    it.submit(jobs, "--budget 5").await;
    assert_fields(&it.wait(0).await, json!({"cost": 4.0, "paused": null}));
}

#[tokio::test]
async fn a_job_whose_key_two_batches_have_is_cancelled_in_one_of_them() {
    let it = BatchSite::new().await;
    it.site.write("job.jsonl", r#"{"sleep": 1}"#);
    for name in ["b", "c"] {
        it.site
            .fedctl(&format!("batch submit {name} {QUEUE} job.jsonl --key sleep"))
            .await
            .exits(0);
    }
    let id = federation_sdk::JobId::for_key(&QUEUE.parse().unwrap(), "1");
    assert_has(&it.site.fedctl(&format!("cancel {id}")).await.exits(1).stderr, "one of: b, c");
    let refused = federation_sdk::Jobs::new(&it.site.config()).unwrap().cancel(id).await;
    assert_has(&refused.unwrap_err().to_string(), "is in several batches");
    let cancelled = it.site.fedctl(&format!("cancel {id} --batch c --json")).await.exits(0).json();
    assert_fields(&cancelled, json!({"state": "cancelled", "jobs": 1}));
    assert_fields(&it.status().await, json!({"pending": 1, "cancelled": 0}));
}
