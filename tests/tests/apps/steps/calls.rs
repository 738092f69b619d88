use federation_sdk::{Batch, JobState, Jobs, testing::TestDatabase};
use federation_tests::*;
use rustix::process::Signal;
use serde_json::json;

use super::spend;
use crate::batch_site::{BatchSite, assert_fields};

fn held(flag: &str) -> Act {
    Act::AwaitFlag(flag.into())
}

fn receipts(site: &Site) -> Vec<String> {
    site.journal.lines(Mark::Stepped).into_iter().map(|line| line.step.unwrap().receipt).collect()
}

#[tokio::test]
async fn eight_large_steps_that_are_killed_in_the_sixth_pay_for_nine_calls() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let step = |n| {
        let call = Call { bytes: 100_000, ..provider.call(n) };
        if n == 6 { call.doing(held("go")) } else { call }.into()
    };
    it.submit([Act::All((1..=8).map(step).collect())], "").await;
    let mut worker = it.site.start("drill-worker");
    provider.until_called(6).await;
    worker.kill();
    assert_eq!(it.status().await["cost"], 0.005);
    it.database.lapse_leases().await;
    it.site.journal.raise("go");
    let _worker = it.work(1);
    assert_fields(&it.wait(0).await, json!({"done": 1, "cost": 0.008}));
    assert_eq!(provider.steps().concat(), "123456678");
    let keys: Vec<_> = provider.bill().into_iter().map(|it| it.request.idempotency_key).collect();
    assert!(keys[5] == keys[6] && keys[4] != keys[5]);
    assert_eq!(receipts(&it.site).concat(), "1234512345789");
}

#[tokio::test]
async fn a_cost_is_as_durable_as_the_checkpoint_that_follows_it() {
    let it = crate::shell_site::ShellSite::new().await;
    it.submit([1], "").await;
    let mut worker = it.work(QUEUE, "fedctl emit cost 2.5; fedctl emit checkpoint 1; kill -STOP $PPID; echo > saved; await never");
    until("it is saved", async || it.site.path("saved").exists()).await;
    worker.kill();
    assert_eq!(it.status().await["cost"], 2.5);
}

#[tokio::test]
async fn spend_shows_calls_reuse_usage_and_what_failures_wasted() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let acts = vec![
        provider.call("a").into(),
        Act::AddCost(0.1),
        provider.call("b").doing(Act::FailOnce).into(),
    ];
    it.submit([0, 1, 2].map(|n| Act::All([acts.clone(), vec![Act::Sleep(n)]].concat())), "").await;
    let _worker = it.work(2);
    assert_eq!(it.wait(0).await["cost"], 0.609);
    let shown = it.site.fedctl("batch spend b --json").await.exits(0).json();
    assert_fields(&shown, json!({"cost": 0.609, "wasted": 0.303}));
    let tokens = |count: u32| json!({"output_tokens": count});
    assert_eq!(
        shown["steps"],
        json!([
            {"queue": QUEUE, "step": "a", "calls": 3, "failed": 0, "reused": 3, "cost": 0.003, "wasted": 0.0, "usage": tokens(30)},
            {"queue": QUEUE, "step": "b", "calls": 6, "failed": 3, "reused": 0, "cost": 0.006, "wasted": 0.003, "usage": tokens(60)},
            {"queue": QUEUE, "step": null, "calls": 0, "failed": 0, "reused": 0, "cost": 0.6, "wasted": 0.3, "usage": {}},
        ])
    );
    assert_has(
        &it.site.fedctl("batch spend b").await.exits(0).stdout,
        "b has cost 0.609, of which failures wasted 0.303.",
    );
    let job =
        it.site.fedctl(&format!("job {}", provider.bill()[0].request.job)).await.exits(0).stdout;
    assert!(job.contains("20 output_tokens") && job.contains("0.203"), "{job}");
    assert_has(&it.site.fedctl("batch spend c").await.exits(1).stderr, "no batch");
}

#[tokio::test]
async fn steps_are_known_by_their_input_and_equal_ones_at_once_make_one_call() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let call =
        |input: &str| Call { input: input.into(), ..provider.call("a").doing(held("go")) }.into();
    it.submit([Act::Together(vec![call("x"), call("y"), call("x"), call("x")])], "").await;
    let _worker = it.work(1);
    provider.until_called(2).await;
    it.site.journal.raise("go");
    it.wait(0).await;
    assert_eq!((provider.bill().len(), receipts(&it.site).len()), (2, 4));
}

#[tokio::test]
async fn a_value_is_kept_through_an_outage_of_postgres() {
    let (mut server, provider) = (TestDatabase::start().unwrap(), Provider::start());
    let site = Site::new().await.with("FEDERATION_DATABASE_URL", &server.url());
    let batch = Batch::new(&site.config(), "b").unwrap();
    batch.submit([Act::from(provider.call("a").doing(held("go")))]).await.unwrap();
    let worker = site.start("drill-worker");
    provider.until_called(1).await;
    server.stop();
    site.journal.raise("go");
    worker.until_logged("keeping a step until it can be stored").await;
    assert!(receipts(&site).is_empty());
    server.restart().unwrap();
    assert_eq!(site.fedctl("batch wait b --json").await.exits(0).json()["cost"], PRICE);
    assert_eq!(provider.bill().len(), 1);
}

#[tokio::test]
async fn a_run_that_has_lost_its_lease_adds_its_cost_and_overwrites_no_value() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.submit([Act::from(provider.call("a").doing(held("go")))], "").await;
    let (through, proxy) = it.site.proxied();
    let frozen = through.start("drill-worker");
    provider.until_called(1).await;
    frozen.signal(Signal::STOP);
    proxy.cut();
    it.database.lapse_leases().await;
    it.site.journal.raise("go");
    let _worker = it.work(1);
    it.wait(0).await;
    frozen.signal(Signal::CONT);
    until("its cost is stored", async || spend(&it.batch, "a").await.calls == 2).await;
    assert_eq!(spend(&it.batch, "a").await.wasted, PRICE);
    let value = sqlx::query_scalar::<_, Vec<u8>>("SELECT value FROM federation.steps");
    assert_eq!(value.fetch_all(&mut it.database.connect().await).await.unwrap(), [b"\"2\""]);
    assert!(receipts(&it.site).iter().all(|receipt| receipt == "2"));
}

#[tokio::test]
async fn a_call_that_a_timeout_cuts_off_still_counts() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.submit([Act::from(provider.call("a").doing(held("never")))], "").await;
    let timeout = std::time::Duration::from_secs(1);
    let _worker = it
        .site
        .work(it.site.drill().with_policy(|it| it.with_timeout(timeout).with_max_attempts(1)));
    assert_fields(&it.wait(1).await, json!({"dead": 1, "cost": PRICE}));
    assert_eq!(spend(&it.batch, "a").await.failed, 1);
}

#[tokio::test]
async fn a_plain_jobs_steps_last_until_it_is_done_and_without_a_database_they_just_run() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let job = Act::All(vec![provider.call("a").into(), Act::Nap(10), Act::FailOnce]);
    let worker = it.work(1);
    it.site.publish(job).await;
    it.site.journal.until(Mark::Done, 1).await;
    assert_eq!(provider.bill().len(), 1);
    let app = tracked::Application { database: it.database };
    let rows = async || app.count("federation.steps").await + app.count("federation.waits").await;
    until("they are deleted", async || rows().await == 0).await;
    worker.stop().await;

    let worker = it.site.with("FEDERATION_DATABASE_URL", "").start("drill-worker");
    it.site.publish(Act::All(vec![provider.call("a").into(), Act::FailOnce])).await;
    it.site.journal.until(Mark::Done, 2).await;
    assert_eq!(
        (provider.bill().len(), worker.log().matches("steps are not stored").count()),
        (3, 1)
    );
}

#[tokio::test]
async fn a_replay_passes_stored_steps_and_pruning_removes_them_with_the_logs_and_the_cache() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let (jobs, mut worker) = (Jobs::new(&it.site.config()).unwrap(), it.site.start("drill-worker"));
    let cached = Call { cache_ms: Some(1), ..provider.call("a") };
    let job = Act::All(vec![
        cached.into(),
        Act::Nap(1),
        Act::Log("x".into()),
        Act::RejectUntilFlag("go".into()),
    ]);
    let id = jobs.enqueue(&job).await.unwrap();
    it.site.until_ready("drill.dlq", 1).await;
    it.site.journal.raise("go");
    it.site.fedctl("replay-dlq drill").await.exits(0);
    assert_eq!((jobs.wait(id).await.unwrap().state, provider.bill().len()), (JobState::Done, 1));
    worker.kill();

    let app = tracked::Application { database: it.database };
    let tables = ["steps", "waits", "logs", "job_costs"].map(|name| format!("federation.{name}"));
    for table in &tables {
        assert_eq!(app.count(table).await, 1, "{table}");
    }
    app.database.execute("UPDATE federation.jobs SET finished_at = now() - interval '1 year'; DELETE FROM federation.queues").await;
    let _worker = it.site.start("drill-worker");
    for table in tables.iter().map(String::as_str).chain(["federation.cached_steps"]) {
        until(&format!("{table} is empty"), async || app.count(table).await == 0).await;
    }
}
