use std::time::Duration;

use federation_sdk::{Batch, Worker, internal::dev::free_port, testing::TestDatabase};
use federation_tests::*;
use serde_json::{Value, json};

use super::callers;
use crate::batch_site::{BatchSite, assert_fields};

const CALL_TIME: Duration = Duration::from_millis(50);

fn held(provider: &Provider) -> Call {
    provider.call("a").under("llm", 0).doing(Act::AwaitFlag("go".into()))
}

async fn until_listed(site: &Site, in_use: u32, waiting: u32) -> Value {
    let listed =
        async || site.fedctl("limit list --json").await.exits(0).json()["limits"][0].take();
    let is_so = |it: Value| it["in_use"] == in_use && it["waiting"] == waiting;
    until(&format!("{in_use} call and {waiting} wait"), async || is_so(listed().await)).await;
    listed().await
}

#[tokio::test]
async fn a_fleet_keeps_to_a_concurrency_and_to_a_rate_of_units() {
    let minute = Duration::from_secs(60);
    for (flags, quota) in
        [("--concurrency 3", Quota::AtOnce(3)), ("--units 60000/1m", Quota::Window(60_000, minute))]
    {
        let (it, provider) = (BatchSite::new().await, Provider::start());
        provider.set(quota, CALL_TIME);
        it.site.fedctl(&format!("limit set llm {flags}")).await.exits(0);
        it.submit(callers(provider.call("a").under("llm", 100), 80), "").await;
        let _workers = [(); 3].map(|()| it.site.start("drill-worker 1 8"));
        it.wait(0).await;
        let bill = provider.bill();
        assert_eq!((bill.len(), provider.refusals()), (80, 0));
        // After a twentieth of a minute's units, they come at an even pace.
        assert!(
            flags.contains("concurrency")
                || bill[79].at.duration_since(bill[0].at).unwrap().as_secs() >= 4
        );
    }
}

#[tokio::test]
async fn a_limit_shows_who_waits_changes_while_it_runs_and_outlasts_a_dead_worker() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.site.fedctl("limit set llm --concurrency 2").await.exits(0);
    it.submit(callers(held(&provider), 7), "").await;
    let mut doomed = it.site.start("drill-worker 1 2");
    provider.until_called(2).await;
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let _worker = it.site.with("FEDERATION_METRICS_ADDR", &address).start("drill-worker 1 5");
    let listed = until_listed(&it.site, 2, 5).await;
    assert_fields(
        &listed,
        json!({"name": "llm", "concurrency": 2, "waiters": [{"queue": QUEUE, "batch": "b", "count": 5}]}),
    );
    assert_eq!(
        it.status().await["stalled"],
        json!([{"reason": "limit", "limit": "llm", "cause": null}])
    );
    assert_has(
        &it.site.fedctl("batch status b").await.stdout,
        "Held back: its jobs wait their turn under limit llm",
    );
    assert_has(&it.site.fedctl("status").await.stdout, "5 of b");
    let metrics =
        http().get(format!("http://{address}/metrics")).send().await.unwrap().text().await.unwrap();
    assert_has(&metrics, "federation_limit_waiting{limit=\"llm\"} 5");

    assert_has(
        &it.site.fedctl("limit set llm --calls 900/m").await.exits(0).stdout,
        "2 at once, calls 900/1m",
    );
    it.site.fedctl("limit set llm --concurrency 3").await.exits(0);
    until_listed(&it.site, 3, 4).await;
    doomed.kill();
    provider.until_called(5).await;
    it.site.fedctl("limit remove llm").await.exits(0);
    provider.until_called(7).await;
    assert_has(&it.site.fedctl("limit remove other").await.exits(1).stderr, "there is no limit");
}

#[tokio::test]
async fn each_key_has_a_limit_of_its_own_only_if_that_is_asked_for() {
    for (flag, at_once) in [("--per-key", 3), ("", 1)] {
        let (it, provider) = (BatchSite::new().await, Provider::start());
        it.site.fedctl(&format!("limit set llm --concurrency 1 {flag}")).await.exits(0);
        it.submit(
            ["a", "b", "c"].into_iter().flat_map(|key| {
                callers(Call { limit_key: Some(key.into()), ..held(&provider) }, 2)
            }),
            "",
        )
        .await;
        let _worker = it.work(6);
        provider.until_called(at_once).await;
        until_listed(&it.site, 1, 6 / at_once as u32 - 1).await;
        assert_eq!(provider.bill().len(), at_once);
    }
}

#[tokio::test]
async fn a_wait_is_not_timed_and_ends_at_a_cancel_or_a_stop() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.site.fedctl("limit set llm --calls 1/1h").await.exits(0);
    it.submit(callers(provider.call("a").under("llm", 0), 3), "").await;
    let drill = it
        .site
        .drill()
        .with_policy(|it| it.with_timeout(Duration::from_secs(2)).with_max_attempts(1));
    let worker = Running::start(Worker::new(it.site.config(), drill).with_slots(3));
    until_listed(&it.site, 0, 2).await;
    let waited = || it.site.journal.lines(Mark::Started)[2].at.elapsed().unwrap();
    until("they have waited for longer than their timeout", async || waited().as_secs() > 3).await;
    let paid = provider.bill()[0].request.job;
    let waiter =
        it.site.journal.lines(Mark::Started).into_iter().find(|line| line.id != paid).unwrap();
    it.site.fedctl(&format!("cancel {}", waiter.id)).await.exits(0);
    until_listed(&it.site, 0, 1).await;
    worker.stop().await;
    assert_fields(
        &it.status().await,
        json!({"done": 1, "dead": 0, "cancelled": 1, "pending": 1, "running": 0}),
    );
}

#[tokio::test]
async fn more_units_than_a_limit_can_give_fail_at_once_with_both_numbers() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.site.fedctl("limit set llm --units 1000/1m").await.exits(0);
    it.submit([provider.call("a").under("llm", 1001).into()], "").await;
    let _worker = it.work(1);
    let cause = it.wait(1).await["causes"][0]["sample"]["error"].take();
    assert_has(cause.as_str().unwrap(), "needs 1001 units, and limit \"llm\" gives at most 1000");
    assert_eq!((it.runs(), provider.bill().len()), (1, 0));
}

#[tokio::test]
async fn throttled_calls_spend_no_attempt_with_a_limit_without_one_and_without_a_database() {
    for (limit, has_database) in [(Some("unset"), true), (None, true), (Some("unset"), false)] {
        let (it, provider) = (BatchSite::new().await, Provider::start());
        provider.set(Quota::AtOnce(3), CALL_TIME);
        let jobs = callers(Call { limit: limit.map(Into::into), ..provider.call("a") }, 80);
        it.site.publish_all(jobs).await;
        let site = if has_database {
            it.site.clone()
        } else {
            it.site.with("FEDERATION_DATABASE_URL", "")
        };
        let _worker = site.start("drill-worker 1 40");
        it.site.journal.until(Mark::Done, 80).await;
        assert_eq!((it.runs(), provider.bill().len()), (80, 80));
        assert!((1..250).contains(&provider.refusals()), "{limit:?}: {}", provider.refusals());
    }
}

#[tokio::test]
async fn a_provider_that_refuses_for_good_is_a_stall_with_its_cause() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    provider.set(Quota::AtOnce(0), CALL_TIME);
    it.submit(callers(provider.call("a").under("llm", 0), 20), "").await;
    let worker = it.work(4);
    let stall = json!({"reason": "limit", "limit": "llm", "cause": "HTTP 429"});
    until("it is stalled", async || it.status().await["stalled"][0] == stall).await;
    provider.set_retry_after(Duration::from_secs(3600));
    worker.until(Seen::Holding, 1).await;
    until("the queue holds", async || {
        it.status().await["stalled"].to_string().contains("is on hold: HTTP 429")
    })
    .await;
    assert!(provider.refusals() < 60 && it.status().await["dead"] == 0);
}

#[tokio::test]
async fn no_call_starts_while_postgres_is_away_and_no_permit_is_lost_in_the_outage() {
    let (mut server, provider) = (TestDatabase::start().unwrap(), Provider::start());
    let site = Site::new().await.with("FEDERATION_DATABASE_URL", &server.url());
    site.fedctl("limit set llm --concurrency 1").await.exits(0);
    Batch::new(&site.config(), "b").unwrap().submit(callers(held(&provider), 2)).await.unwrap();
    let _workers = [(); 2].map(|()| site.start("drill-worker"));
    until_listed(&site, 1, 1).await;
    server.stop();
    let stopped = std::time::Instant::now();
    until("a lease's time has passed", async || stopped.elapsed().as_secs() > 6).await;
    server.restart().unwrap();
    until_listed(&site, 1, 1).await;
    assert_eq!(provider.bill().len(), 1);
    site.journal.raise("go");
    site.fedctl("batch wait b").await.exits(0);
}

#[tokio::test]
async fn a_step_that_would_wait_for_the_step_around_it_is_refused() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let nested =
        |call: Call| call.clone().doing(Call { name: "inner".into(), ..call }.into()).into();
    let with_estimate = Call { estimate: Some(1.0), ..provider.call("a") };
    it.submit([nested(provider.call("a").under("llm", 0)), nested(with_estimate)], "").await;
    let _worker = it.work(2);
    let causes = it.wait(1).await["causes"].to_string();
    assert_has(&causes, "has an estimate both around its call and inside it");
    assert_has(&causes, "llm\\\" both around");
}
