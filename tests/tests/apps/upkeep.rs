//! What the workers' upkeep and lease renewal do with no command running.

use std::{num::NonZeroU16, time::Duration};

use federation_sdk::{
    Batch, EnqueueOptions, JobId, JobState, JobStatus, Jobs, Priority, PublishOptions, Worker,
};
use federation_tests::*;
use serde_json::{Value, json};

use crate::site_with_ledger;

async fn count(database: &Database, condition: &'static str) -> i64 {
    let count = format!("SELECT count(*) FROM federation.jobs WHERE {condition}");
    let count = sqlx::query_scalar(sqlx::AssertSqlSafe(count));
    count.fetch_one(&mut database.connect().await).await.unwrap()
}

async fn until_status(jobs: &Jobs, id: JobId, holds: impl Fn(&JobStatus) -> bool) {
    until("the job gets there", async || holds(&jobs.get(id).await.unwrap().unwrap())).await;
}

/// The last step of the first join that `parent` made.
async fn last_step(database: &Database, parent: JobId) -> JobId {
    let find =
        "SELECT id::text FROM federation.jobs WHERE parent = $1::uuid AND join_rule IS NOT NULL";
    let find = sqlx::query_scalar::<_, String>(find).bind(parent.to_string());
    find.fetch_one(&mut database.connect().await).await.unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_running_job_shows_its_progress_and_cost_and_ends_with_its_result() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let (jobs, _worker) = (Jobs::new(&site.config()).unwrap(), site.work(site.drill()));
    let result = json!({"text": "a\u{0}é", "n": 18446744073709551615u64});
    let act = Act::All(vec![
        Act::AddCost(0.1),
        Act::FailOnce,
        Act::ShowProgress(3, 10),
        Act::AwaitFlag("go".into()),
        Act::AddCost(0.1),
        Act::SetResult(result.clone()),
    ]);
    // In a batch, because `enqueue` takes no NUL in a payload.
    let batch = Batch::new(&site.config(), "b").unwrap();
    let mut manifest = batch.manifest().await.unwrap();
    manifest.add_with(&act, PublishOptions::new().with_key("k")).await.unwrap();
    manifest.submit().await.unwrap();
    let id = JobId::for_key(&QUEUE.parse().unwrap(), "k");
    until_status(&jobs, id, |job| job.progress.is_some() && job.cost == 0.2).await;
    let running = jobs.get(id).await.unwrap().unwrap();
    assert_eq!((running.state, running.progress.unwrap().done), (JobState::Running, 3));
    assert_eq!(running.error.as_deref(), Some("the first attempt fails"));

    site.journal.raise("go");
    let done = jobs.wait(id).await.unwrap();
    assert_eq!((done.state, done.runs, done.cost), (JobState::Done, 2, 0.3));
    assert_eq!((done.result::<Value>().unwrap(), done.error), (result, None));
}

#[tokio::test]
async fn a_success_stands_after_a_cancel_only_if_the_handler_did_not_know() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let jobs = Jobs::new(&site.config()).unwrap();
    let worker = Running::start(Worker::new(site.config(), site.drill()).with_slots(3));
    let follow_up = Act::FollowUp { queue: QUEUE.into(), act: Act::Panic.into() };
    let go = || Act::AwaitFlag("go".into());
    let mut ids = Vec::new();
    for act in [go(), Act::AwaitCancel, Act::All(vec![go(), follow_up])] {
        ids.push(jobs.enqueue(&act).await.unwrap());
    }
    site.journal.until(Mark::Started, 3).await;
    for id in &ids {
        assert_eq!(jobs.cancel(*id).await.unwrap().jobs, 1);
    }
    site.journal.raise("go");
    worker.until(Seen::Finished, 3).await;
    for (id, state) in
        ids.into_iter().zip([JobState::Done, JobState::Cancelled, JobState::Cancelled])
    {
        assert_eq!(jobs.wait(id).await.unwrap().state, state);
    }
    assert_eq!(worker.count(Seen::Outcome("cancelled")), 2);
    assert_eq!((site.journal.count(Mark::Started), site.dead(|_| ()).await.len()), (3, 0));
}

#[tokio::test]
async fn a_lapsed_lease_is_resent_only_once_postgres_has_been_up_and_its_run_then_stops() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let proxy = Proxy::to(database.port());
    let cut_off = site.with("FEDERATION_DATABASE_URL", &database.url_at(proxy.port));
    let vanished = cut_off.work(site.drill());
    Batch::new(&site.config(), "b").unwrap().submit([Act::AwaitCancel]).await.unwrap();
    site.journal.until(Mark::Started, 1).await;
    proxy.set(Flow::Refusing);
    let _other = site.work(site.drill());

    // The last turn was long ago, as after an outage. The next ones resend nothing.
    let lapse = "UPDATE federation.jobs SET lease_until = now() - interval '1 hour'";
    let outage = "UPDATE federation.queues SET ran_at = now() - interval '1 hour', steady_since = now() - interval '2 hours'";
    until("the upkeep has had a turn", async || {
        count(&database, "EXISTS (TABLE federation.queues)").await == 1
    })
    .await;
    database.execute(&format!("{outage}; {lapse}")).await;
    let has_run_twice = "EXISTS (SELECT FROM federation.queues WHERE ran_at > steady_since AND ran_at > now() - interval '1 min')";
    until("it has had two more", async || count(&database, has_run_twice).await == 1).await;
    assert_eq!(count(&database, "runs = 1 AND crashes = 0").await, 1);

    until("the job is resent", async || {
        let steady = "UPDATE federation.queues SET steady_since = now() - interval '1 hour'";
        database.execute(&format!("{steady}; {lapse} WHERE crashes = 0")).await;
        count(&database, "crashes = 1").await == 1
    })
    .await;
    site.journal.until(Mark::Started, 2).await;
    proxy.set(Flow::Open);
    vanished.until(Seen::Outcome("handed_back"), 1).await;
    assert_eq!(count(&database, "state = 'running' AND runs = 2").await, 1);
}

#[tokio::test]
async fn urgent_jobs_leave_the_ledger_ahead_of_a_full_window() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let batch = Batch::new(&site.config(), "b").unwrap().with_window(NonZeroU16::new(4).unwrap());
    batch.submit(vec![Act::Succeed; 20]).await.unwrap();
    let mut manifest = batch.manifest().await.unwrap();
    for _ in 0..6 {
        let urgent = PublishOptions::new().with_priority(Priority::High);
        manifest.add_with(&Act::Sleep(0), urgent).await.unwrap();
    }
    manifest.submit().await.unwrap();
    assert_eq!(count(&database, "state = 'queued' AND is_urgent").await, 4);
    assert_eq!(count(&database, "state = 'queued'").await, 8);
    let _worker = site.work(site.drill());
    assert_eq!(batch.wait(|_| ()).await.unwrap().done, 26);
}

#[tokio::test]
async fn a_keyed_follow_up_of_a_later_tracked_job_runs_again() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let (jobs, _worker) = (Jobs::new(&site.config()).unwrap(), site.work(site.drill()));
    let id = JobId::for_key(&QUEUE.parse().unwrap(), "report");
    for night in 1..=2 {
        let follow_up = Act::KeyedFollowUp("report".into(), Act::SetResult(night.into()).into());
        // The parent runs twice, and its second run adds nothing.
        let parent = jobs.enqueue(&Act::All(vec![follow_up, Act::FailOnce])).await.unwrap();
        jobs.wait(parent).await.unwrap();
        let report = jobs.wait(id).await.unwrap();
        assert_eq!((report.result::<usize>().unwrap(), report.parent_id), (night, Some(parent)));
        assert_eq!(site.journal.attempts(id).len(), night);
    }
    assert_eq!(count(&database, "true").await, 3);
}

#[tokio::test]
async fn nested_joins_pass_their_results_up_and_a_plain_job_can_start_one() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let (jobs, worker) = (Jobs::new(&site.config()).unwrap(), site.work(site.drill()));
    let page = |n: u32| Act::SetResult(n.into());
    let lenient = Act::Join {
        children: vec![page(3), Act::Reject("torn".into())],
        last_step: Act::Collect.into(),
        despite_failures: true,
    };
    let join = Act::join([Act::join([page(1), page(2)]), Act::join([]), lenient, page(4)]);
    let parent = site.publish(Act::All(vec![join, Act::FailOnce])).await;
    worker.until(Seen::Finished, 14).await;
    let summary = jobs.wait(last_step(&database, parent).await).await.unwrap();
    let of = |results: Value, failed: Value| json!({"results": results, "failed": failed});
    let inner = [
        of(json!([1, 2]), json!([])),
        of(json!([]), json!([])),
        of(json!([3]), json!(["dead"])),
        json!(4),
    ];
    assert_eq!(summary.result::<Value>().unwrap(), of(json!(inner), json!(["dead"])));
    assert_eq!(count(&database, "true").await, 12);
}

#[tokio::test]
async fn pruning_keeps_what_a_key_a_join_or_a_message_still_needs() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let site = site.with("FEDERATION_RETENTION_SEC", "0");
    let jobs = Jobs::new(&site.config()).unwrap();
    let keyed = |key: &str, time| EnqueueOptions::new().with_key(key).with_unique_for(time);
    let held =
        jobs.enqueue_with(&Act::Succeed, keyed("held", Duration::from_secs(3600))).await.unwrap();
    let cancelled = jobs.enqueue(&Act::Panic).await.unwrap();
    jobs.cancel(cancelled).await.unwrap();
    let blocked = Act::join([Act::SetResult(1.into()), Act::RejectUntilFlag("mended".into())]);
    let parent = jobs.enqueue(&blocked).await.unwrap();
    let free =
        jobs.enqueue_with(&Act::SetResult(2.into()), keyed("free", Duration::ZERO)).await.unwrap();

    let _worker = site.work(site.drill());
    until("the rest is kept", async || count(&database, "retained_at IS NOT NULL").await == 4)
        .await;
    until("one is pruned", async || jobs.get(free).await.unwrap().is_none()).await;
    until("one is dead", async || count(&database, "state = 'dead'").await == 1).await;
    for id in [held, cancelled, parent] {
        assert!(jobs.get(id).await.unwrap().is_some());
    }
    let leftovers = "(SELECT count(*) FROM federation.job_keys) + (SELECT count(*) FROM federation.job_results) = 2";
    assert_eq!(count(&database, leftovers).await, 6);

    site.journal.raise("mended");
    site.fedctl("replay-dlq drill").await.exits(0);
    until("only the key's job and the cancelled one are left", async || {
        database.execute("UPDATE federation.jobs SET retained_at = NULL").await;
        count(&database, "true").await == 2
    })
    .await;
}

#[tokio::test]
async fn a_cancelled_batch_that_is_forgotten_runs_none_of_its_messages() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let batch = Batch::new(&site.config(), "b").unwrap();
    batch.submit(vec![Act::Panic; 5]).await.unwrap();
    batch.cancel().await.unwrap();
    assert_has(&batch.submit([Act::Succeed]).await.unwrap_err().to_string(), "is cancelled");
    batch.forget().await.unwrap();
    batch.submit([Act::Succeed]).await.unwrap();
    let worker = site.work(site.drill());
    assert_eq!(batch.wait(|_| ()).await.unwrap().done, 1);
    site.until_ready(QUEUE, 0).await;
    worker.stop().await;
    assert_eq!(site.journal.count(Mark::Started), 1);
}
