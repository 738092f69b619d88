use federation_sdk::{Batch, EnqueueOptions, Jobs};
use federation_tests::*;
use serde_json::json;

use super::callers;
use crate::batch_site::BatchSite;

#[tokio::test]
async fn batches_take_turns_by_their_weights_and_the_broker_holds_only_a_few() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let slow = |name| provider.call(name).doing(Act::Sleep(5));
    it.submit(callers(slow("heavy"), 1000), "--weight 3").await;
    Batch::new(&it.site.config(), "c").unwrap().submit(callers(slow("light"), 1000)).await.unwrap();
    assert_eq!(it.site.count(QUEUE).await.0, 8);
    let _workers = [it.work(2), it.work(2)];
    provider.until_called(408).await;
    let light = provider.steps()[8..408].iter().filter(|it| *it == "light").count();
    assert!((95..=105).contains(&light), "{light}");
}

#[tokio::test]
async fn one_tenants_backlog_does_not_hold_up_the_others_or_their_follow_ups() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.site.fedctl("migrate").await.exits(0);
    let small = Act::FollowUp { queue: QUEUE.into(), act: Box::new(provider.call("small").into()) };
    for (act, partition, jobs) in [
        (provider.call("large").into(), "'large'", 5000),
        (provider.call("none").into(), "NULL", 5000),
        (small, "'t' || n", 50),
    ] {
        let enqueue = format!(
            "SELECT federation.enqueue('{QUEUE}', '{}', partition => {partition}) FROM generate_series(1, {jobs}) n",
            json!(act)
        );
        it.database.execute(&enqueue).await;
    }
    let _worker = it.work(2);
    until("the small ones are done", async || {
        provider.steps().iter().filter(|it| *it == "small").count() == 50
    })
    .await;
    let last = provider.steps().iter().rposition(|it| it == "small").unwrap();
    assert!(last < 250, "{last}");
    until("the jobs with no partition have a turn", async || {
        provider.steps().contains(&"none".into())
    })
    .await;
}

#[tokio::test]
async fn a_queues_cap_takes_no_slot_for_the_jobs_that_wait_and_can_be_changed() {
    let it = BatchSite::new().await;
    it.submit((0..12).map(|n| Act::All(vec![Act::Sleep(n), Act::AwaitFlag("go".into())])), "")
        .await;
    it.site.fedctl("limit queue drill.jobs --running 2").await.exits(0);
    let _workers = [it.work(4), it.work(4)];
    it.site.journal.until(Mark::Started, 2).await;
    it.site.publish(Act::Succeed).await;
    it.site.journal.until(Mark::Done, 1).await;
    assert_eq!(
        it.status().await["stalled"],
        json!([{"reason": "limit", "limit": QUEUE, "cause": null}])
    );
    let listed = it.site.fedctl("limit list --json").await.json();
    assert_eq!(
        listed["queue_limits"],
        json!([{"queue": QUEUE, "running": 2, "running_per_partition": null, "in_use": 2, "waiting": 10}])
    );
    assert_eq!(it.runs(), 3);
    it.site.fedctl("limit remove drill.jobs").await.exits(0);
    it.site.journal.until(Mark::Started, 9).await;
    assert_has(
        &it.site.fedctl("limit queue drill.jbos --running 1").await.exits(1).stderr,
        "does not exist",
    );
}

#[tokio::test]
async fn with_one_for_each_partition_its_jobs_run_in_order_retries_included() {
    let it = BatchSite::new().await;
    it.site.fedctl("limit queue drill.jobs --running-per-partition 1").await.exits(0);
    let (jobs, mut random) = (Jobs::new(&it.site.config()).unwrap(), fastrand::Rng::with_seed(1));
    let mut orders = vec![Vec::new(); 4];
    for _ in 0..60 {
        let (tenant, act) = (
            random.usize(..4),
            random.choice([Act::Succeed, Act::FailOnce, Act::Sleep(20), Act::Nap(30)]).unwrap(),
        );
        let options = EnqueueOptions::new().with_partition(tenant.to_string());
        let options = match random.u8(..4) {
            0 => options.with_batch("b"),
            1 => options.with_priority(federation_sdk::Priority::High),
            _ => options,
        };
        orders[tenant].push(jobs.enqueue_with(&act, options).await.unwrap());
    }
    let _workers = [it.work(4), it.work(4)];
    it.site.journal.until(Mark::Done, 60).await;
    let mut lines = [Mark::Started, Mark::Done].map(|mark| it.site.journal.lines(mark)).concat();
    lines.sort_by_key(|line| line.at);
    for order in orders {
        let mut seen: Vec<_> =
            lines.iter().map(|line| line.id).filter(|id| order.contains(id)).collect();
        seen.dedup();
        assert_eq!(seen, order);
    }
}

#[tokio::test]
async fn a_job_behind_another_of_its_partition_says_so_and_is_not_runnable() {
    let it = BatchSite::new().await;
    it.site.fedctl("limit queue drill.jobs --running-per-partition 1").await.exits(0);
    let (jobs, options) =
        (Jobs::new(&it.site.config()).unwrap(), EnqueueOptions::new().with_partition("a"));
    jobs.enqueue_with(&Act::wait_for("go"), options.clone()).await.unwrap();
    let second = jobs.enqueue_with(&Act::Succeed, options.with_batch("b")).await.unwrap();
    let worker = it.work(2);
    worker.until(Seen::Snoozed, 1).await;
    let app = tracked::Application { database: it.database };
    until("nothing could run", async || {
        app.count("generate_series(1, federation.runnable('drill.jobs'))").await == 0
    })
    .await;
    assert_has(&it.site.fedctl(&format!("job {second}")).await.stdout, "its turn under the caps");
    assert_eq!(
        it.site.fedctl("batch status b --json").await.json()["stalled"][0]["reason"],
        "limit"
    );
    assert_has(
        &it.site.fedctl("relay drill.jobs --hand-off").await.exits(1).stderr,
        "cannot have both caps",
    );
}

#[tokio::test]
async fn finding_a_queues_lanes_reads_few_rows_however_many_partitions_wait() {
    let it = BatchSite::new().await;
    it.site.fedctl("migrate").await.exits(0);
    let script = format!(
        "SET enable_seqscan = off; SET enable_bitmapscan = off;
         SELECT count(federation.enqueue('{QUEUE}', '1', partition => n::text)) FROM generate_series(1, 5000) n;
         SELECT * FROM federation.lanes('{QUEUE}');
         SELECT pg_stat_get_xact_tuples_returned('federation.jobs_of_partition'::regclass)"
    );
    let rows = sqlx::raw_sql(sqlx::AssertSqlSafe(script))
        .fetch_all(&mut it.database.connect().await)
        .await
        .unwrap();
    assert_eq!(sqlx::Row::get::<i64, _>(rows.last().unwrap(), 0), 0);
}
