//! The parts of the API that an author meets beyond a first handler.

use std::{error::Error as _, sync::Arc, time::Duration};

use federation_sdk::{testing::Harness, *};
use federation_tests::*;
use serde_json::json;

const SECOND: Duration = Duration::from_secs(1);

/// Counts its runs in a checkpoint and publishes a follow-up, both from a blocking thread.
struct Blocking;

impl Handler for Blocking {
    type Job = Act;

    fn policy(&self) -> RetryPolicy {
        RetryPolicy::default().with_max_attempts(1)
    }

    async fn handle(&self, _: Act, ctx: &Context) -> JobResult {
        let (ctx, runtime) = (ctx.clone(), tokio::runtime::Handle::current());
        let work = move || {
            let runs = runtime.block_on(ctx.load_checkpoint::<u32>())?.unwrap_or(0) + 1;
            runtime.block_on(ctx.save_checkpoint(&runs))?;
            let options = PublishOptions::new().with_key("next").with_delay(runs * SECOND);
            runtime.block_on(ctx.publish_with(&Act::Succeed, options))?;
            Err("again".into())
        };
        tokio::task::spawn_blocking(work).await?
    }
}

#[tokio::test]
async fn a_shared_handler_uses_its_context_on_a_blocking_thread_and_the_harness_shows_the_options()
{
    let harness = Harness::new(Arc::new(Blocking)).with_key("k");
    harness.run(&Act::Succeed).await;
    let report = harness.run(&Act::Succeed).await;
    let options = &report.follow_up_options()[0];
    assert_eq!((options.key(), options.delay()), (Some("next"), 2 * SECOND));
    assert_eq!(report.outcome().reason(), Some(Reason::Exhausted));
}

#[test]
fn a_job_error_says_what_it_is_and_an_id_gives_its_bytes() {
    for (error, kind, wait) in [
        (JobError::from("x"), JobErrorKind::Retry, None),
        (JobError::retry_after(SECOND, "x"), JobErrorKind::Retry, Some(SECOND)),
        (JobError::snooze(SECOND), JobErrorKind::Snooze, Some(SECOND)),
        (JobError::unavailable("x"), JobErrorKind::Unavailable, None),
        (JobError::unavailable_for(SECOND, "x"), JobErrorKind::Unavailable, Some(SECOND)),
        (JobError::dead_letter("x"), JobErrorKind::DeadLetter, None),
    ] {
        assert_eq!((error.kind(), error.wait()), (kind, wait));
    }
    let id: JobId = "00010203-0405-0607-0809-0a0b0c0d0e0f".parse().unwrap();
    assert_eq!(
        (*id.as_bytes(), JobId::from_bytes(*id.as_bytes())),
        (std::array::from_fn(|n| n as u8), id)
    );
}

#[tokio::test]
async fn a_config_made_with_setters_runs_a_batch_and_an_extra_observer_joins_the_first() {
    let (site, database) = crate::site_with_ledger(&[QUEUE]).await;
    let config = Config::new(&site.url(site.node.amqp_port)).unwrap();
    assert_has(&Publisher::connect(&config).await.unwrap_err().to_string(), "has no password");
    assert!(config.clone().with_heartbeat(599 * SECOND).is_err());
    assert!(config.clone().with_management_url("ftp://host").is_err());
    let metrics = format!("127.0.0.1:{}", internal::dev::free_port().unwrap());
    let config = config
        .with_password(site.password())
        .with_database_url(&database.url())
        .with_grace(Duration::ZERO)
        .with_metrics_addr(metrics.parse().unwrap())
        .with_heartbeat(900 * SECOND)
        .and_then(|it| {
            it.with_management_url(&format!("http://127.0.0.1:{}", site.node.management_port))
        })
        .unwrap();

    let batch = Batch::new(&config, "b").unwrap();
    let submitted = batch.submit([Act::Succeed, Act::Sleep(600_000)]).await.unwrap();
    assert_eq!(json!(submitted), json!({"added": 2, "known": 0, "differing": 0, "updated": 0}));
    until("the API counts the jobs", async || {
        queue_lengths(&config).await.unwrap().get(QUEUE) == Some(&2)
    })
    .await;
    let (events, seen) = std::sync::mpsc::channel();
    let observer = |name: &'static str| {
        let events = events.clone();
        move |event: &Event| _ = matches!(event, Event::Stopping).then(|| events.send(name))
    };
    let worker = Worker::new(config, site.drill()).with_extra_observer(observer("extra"));
    let stop = async {
        site.journal.until(Mark::Started, 2).await;
        http()
            .get(format!("http://{metrics}/readyz"))
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    };
    worker.with_observer(observer("first")).run_until(stop).await.unwrap();
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), ["first", "extra"]);
    let status = json!(batch.status().await.unwrap());
    assert_eq!(
        json!([status["done"], status["pending"], ConnectionState::Connected]),
        json!([1, 1, "connected"])
    );
}

#[tokio::test]
async fn a_publisher_connects_when_it_must_and_its_errors_keep_their_source() {
    let (site, proxy) = Site::new().await.proxied();
    let publisher = Publisher::new(&site.config());
    assert_eq!(proxy.accepted(), 0);
    for connections in 1..=2 {
        publisher.publish_confirmed(&Act::Succeed).await.unwrap();
        publisher.close().await;
        assert_eq!(proxy.accepted(), connections);
    }

    let away = site.with("AMQP_URL", &site.url(internal::dev::free_port().unwrap())).config();
    let error = Publisher::new(&away.with_publish_timeout(SECOND))
        .publish_confirmed(&Act::Succeed)
        .await
        .unwrap_err();
    let connect: &Error = error.source().unwrap().downcast_ref().unwrap();
    let system: &std::io::Error = connect.source().unwrap().downcast_ref().unwrap();
    assert_eq!(
        (connect.kind(), system.kind()),
        (ErrorKind::Unreachable, std::io::ErrorKind::ConnectionRefused)
    );
}

#[tokio::test]
async fn a_first_definitions_file_has_only_its_authors_queues() {
    let site = Site::on(Broker::shared(), Queues::Quorum, &["reports.render"]).await;
    site.delete("vhosts/{}").await;
    assert_has(&site.fedctl("topology init").await.exits(1).stderr, "exists already");
    std::fs::remove_file(site.path("definitions.json")).unwrap();
    site.fedctl("topology init reports.render").await.exits(0);
    site.apply().await;
    let status = site.fedctl("status --json").await.exits(0).json();
    assert_eq!(
        (status["queues"].as_array().unwrap().len(), &status["queues"][0]["queue"]),
        (1, &json!("reports.render"))
    );
    site.fedctl("doctor --file definitions.json").await.exits(0);
}
