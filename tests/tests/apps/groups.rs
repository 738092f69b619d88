//! A group of handlers with a ledger: its connections, its orders and its crashes.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use federation_sdk::{internal::dev::free_port, *};
use federation_tests::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::site_with_ledger;

const QUEUES: [&str; 3] = [QUEUE, "drill.pages", "other.jobs"];

/// The drill's job, on one of the queues.
#[derive(Serialize, Deserialize)]
struct On<const N: usize>(Act);

impl<const N: usize> Job for On<N> {
    const QUEUE: &'static str = QUEUES[N];
}

struct Stage<const N: usize>(Drill, RateLimit);

impl<const N: usize> Handler for Stage<N> {
    type Job = On<N>;

    async fn handle(&self, On(act): On<N>, ctx: &Context) -> JobResult {
        self.1.acquire().await?;
        ctx.save_checkpoint(&N).await?;
        self.0.handle(act, ctx).await
    }
}

/// Three handlers with 64 slots, each with a rate limit of its own.
fn group(site: &Site) -> WorkerGroup {
    let limit = |name| {
        RateLimit::new(&site.config(), name, NonZeroU32::MAX, Duration::from_secs(60)).unwrap()
    };
    WorkerGroup::new(site.config())
        .with_slots(Stage::<0>(site.drill(), limit("a")), 3)
        .with_slots(Stage::<1>(site.drill(), limit("b")), 60)
        .with(Stage::<2>(site.drill(), limit("c")))
}

#[tokio::test]
async fn three_handlers_with_64_slots_have_two_connections_to_the_broker_and_five_to_postgres() {
    let (site, database) = site_with_ledger(&QUEUES).await;
    let (through, amqp) = site.proxied();
    let postgres = Proxy::to(database.port());
    let through = through.with("FEDERATION_DATABASE_URL", &database.url_at(postgres.port));
    let follow_up =
        |queue: usize, act: Act| Act::FollowUp { queue: QUEUES[queue].into(), act: act.into() };
    let page = Act::All(vec![Act::AwaitFlag("go".into()), follow_up(2, Act::Succeed)]);
    let batch = Batch::new(&site.config(), "b").unwrap();
    batch
        .submit((0..6).map(|_| On::<0>(Act::All(vec![follow_up(1, page.clone()); 10]))))
        .await
        .unwrap();

    let work = async {
        site.journal.until(Mark::Started, 66).await;
        site.journal.raise("go");
        assert_eq!(batch.wait(|_| {}).await.unwrap().done, 126);
    };
    group(&through).run_until(work).await.unwrap();
    assert_eq!(amqp.accepted(), 2);
    assert!(postgres.accepted() <= 5, "{}", postgres.accepted());
}

#[tokio::test]
async fn a_group_pauses_reports_and_loses_a_queue_as_one_worker() {
    let metrics = format!("127.0.0.1:{}", free_port().unwrap());
    let site = Site::on(Broker::shared(), Queues::Quorum, &QUEUES)
        .await
        .with("FEDERATION_METRICS_ADDR", &metrics);
    let pauses = Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = pauses.clone();
    let group = group(&site).with_observer(move |event| match event {
        Event::Paused => seen.lock().unwrap().push("paused"),
        Event::Resumed => seen.lock().unwrap().push("resumed"),
        _ => {}
    });
    let (handle, publisher) = (group.handle(), site.publisher().await);
    let consumers = async || {
        futures_util::future::join_all(QUEUES.map(async |it| site.count(it).await.1)).await
    };
    let scrape = async || {
        http().get(format!("http://{metrics}/metrics")).send().await.unwrap().text().await.unwrap()
    };
    let steer = async {
        until("all consume", async || consumers().await == [3, 60, 1]).await;
        handle.pause();
        until("the pause is announced", async || !pauses.lock().unwrap().is_empty()).await;
        assert_eq!((consumers().await, handle.is_ready()), (vec![0, 0, 0], true));
        handle.resume();
        until("all consume again", async || consumers().await == [3, 60, 1]).await;

        site.delete("queues/{}/drill.pages").await;
        until("it is not ready", async || !handle.is_ready()).await;
        publisher.publish_confirmed(&On::<2>(Act::Succeed)).await.unwrap();
        let done = r#"federation_jobs_total{queue="other.jobs",outcome="done"} 1"#;
        until("the other queues go on", async || scrape().await.contains(done)).await;
        assert_has(&scrape().await, r#"{queue="drill.pages",state="reconnecting"} 1"#);
        assert_has(&scrape().await, r#"{queue="drill.jobs",state="connected"} 1"#);
        site.apply().await;
        until("all are back", async || consumers().await == [3, 60, 1] && handle.is_ready()).await;
    };
    group.run_until(steer).await.unwrap();
    assert_eq!(*pauses.lock().unwrap(), ["paused", "resumed"]);
}

#[tokio::test]
async fn in_a_batch_only_the_job_that_kills_the_process_is_dead() {
    let kinds = [Queues::Quorum, Queues::Classic].map(async |kind| {
        let database = Database::shared().await;
        let site = Site::on(Broker::shared(), kind, &[QUEUE]).await;
        let site = site.with("FEDERATION_DATABASE_URL", &database.url());
        let batch = Batch::new(&site.config(), "b").unwrap();
        let killer = Act::All(vec![Act::Sleep(300), Act::Abort]);
        batch.submit([vec![killer], vec![Act::Sleep(1000); 19]].concat()).await.unwrap();
        let mut worker = site.start("drill-worker 1 20");
        until("the batch has ended", async || {
            if worker.has_ended() {
                database.lapse_leases().await;
                worker = site.start("drill-worker 1 20");
            }
            batch.status().await.unwrap().pending == 0
        })
        .await;
        let status = batch.status().await.unwrap();
        assert_eq!(
            json!([status.done, status.dead, status.causes[0].reason]),
            json!([19, 1, "crashed"])
        );
        assert_has(&status.causes[0].error, "crashed the process while it ran alone");
    });
    futures_util::future::join_all(kinds).await;
}
