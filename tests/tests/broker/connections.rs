//! Connections that fail, and brokers that are strict, dead or blocked.

use std::{collections::HashSet, sync::LazyLock, time::Duration};

use federation_sdk::{
    ConnectionState, ErrorKind, PublishError, Publisher,
    internal::dev::{Identity, Setup, free_port, with_silence_probe},
};
use federation_tests::*;

/// A short `consumer_timeout`, and a TLS port with a private CA.
struct Strict {
    broker: Broker,
    tls_port: u16,
    certificates: Certificates,
}

static STRICT: LazyLock<Strict> = LazyLock::new(|| {
    let (certificates, tls_port) = (Certificates::generate(), free_port().unwrap());
    let pem = |name| certificates.path(name).display().to_string();
    let conf = vec![
        "consumer_timeout = 12000".into(),
        format!("listeners.ssl.default = 127.0.0.1:{tls_port}"),
        format!("ssl_options.cacertfile = {}", pem("ca.pem")),
        format!("ssl_options.certfile = {}", pem("cert.pem")),
        format!("ssl_options.keyfile = {}", pem("key.pem")),
    ];
    let setup =
        Setup { conf, advanced: "{channel_tick_interval, 500},".into(), ..Setup::default() };
    Strict { broker: Broker::start(Identity::new().unwrap(), setup), tls_port, certificates }
});

async fn strict_site() -> Site {
    let site = Site::on(&STRICT.broker, Queues::Quorum, &[QUEUE]).await;
    // From 3.12 on, the shipped policy would lift the broker's `consumer_timeout`.
    site.set_policy(QUEUE, serde_json::json!({"max-length": 1000})).await;
    site
}

fn over_tls(site: &Site) -> Site {
    site.with("AMQP_URL", &site.url(STRICT.tls_port).replace("amqp:", "amqps:"))
}

#[tokio::test]
async fn a_job_that_outlasts_consumer_timeout_finishes_and_is_not_run_again() {
    let site = strict_site().await;
    let worker = site.start("drill-worker");
    let id = site.publish(Act::AwaitFlag("go".into())).await;
    worker.until_logged("consumer_timeout").await;
    site.journal.raise("go");
    worker.until_logged("job done").await;
    worker.terminate();
    worker.ended().await.exits(0);
    assert_eq!((site.journal.attempts(id), site.count(QUEUE).await.0), (vec![1], 0));
}

#[tokio::test]
async fn a_slot_that_outlasts_consumer_timeout_disturbs_no_other_and_its_job_is_not_run_again() {
    let site = strict_site().await;
    let worker = site.start("drill-worker 1 3");
    let id = site.publish(Act::AwaitFlag("go".into())).await;
    worker.until_logged("a slot lost its channel").await;
    site.publish(Act::Succeed).await;
    site.journal.until(Mark::Done, 1).await;
    site.journal.raise("go");
    until("both are acked", async || worker.log().matches("job done").count() == 2).await;
    until("the slot is back", async || site.count(QUEUE).await == (0, 3)).await;
    let log = worker.log();
    assert!(log.contains("consumer_timeout") && !log.contains("connection lost"), "{log}");
    assert_eq!(site.journal.attempts(id), [1]);
}

/// Checks that the queue keeps its `ready` jobs and has no consumer, once one had
/// time to appear: a worker of another queue starts later, and completes a job first.
async fn assert_stays_unsubscribed(site: &Site, through: &Site, ready: u32) {
    site.fedctl("topology add-queue other.jobs --file definitions.json").await.exits(0);
    site.apply().await;
    let other = through.start("fedctl work other.jobs -- true");
    site.inject("other.jobs", [(crate::envelope(0).1, <_>::default())]).await;
    other.until_logged("job done").await;
    assert_eq!(site.count(QUEUE).await, (ready, 0));
}

#[tokio::test]
async fn a_connection_that_drops_mid_job_brings_no_rerun_and_no_second_job() {
    for site in Site::of_both_kinds().await {
        let (through, proxy) = site.proxied();
        let ids = site.publish_all([Act::AwaitFlag("go".into()), Act::Succeed]).await;
        let worker = through.work(site.drill());
        site.journal.until(Mark::Started, 1).await;
        proxy.cut();
        worker.until(Seen::Reconnected, 1).await;
        assert_stays_unsubscribed(&site, &through, 2).await;
        assert_eq!(site.journal.count(Mark::Started), 1);
        site.journal.raise("go");
        worker.until(Seen::Finished, 2).await;
        // A stale delivery tag would have closed the new channel.
        assert_eq!(
            (worker.count(Seen::ConnectionLost), site.journal.attempts(ids[0])),
            (1, vec![1])
        );
        worker.stop().await;
        assert_eq!(site.count(QUEUE).await.0, 0);
    }
}

#[tokio::test]
async fn workers_and_publishers_come_back_after_the_broker_is_killed() {
    let broker = Broker::own();
    let mut fleets = Vec::new();
    for kind in [Queues::Quorum, Queues::Classic] {
        let site = Site::on(&broker, kind, &[QUEUE]).await;
        let (worker, publisher) = (site.work(site.drill()), site.publisher().await);
        let ids = site.publish_all(vec![Act::AwaitFlag("go".into()); 200]).await;
        site.journal.until(Mark::Started, 1).await;
        fleets.push((site, worker, publisher, ids));
    }
    broker.kill();
    broker.boot();
    for (site, _worker, publisher, mut ids) in fleets {
        site.journal.raise("go");
        ids.push(publisher.publish_confirmed(&Act::Succeed).await.unwrap());
        let done = || {
            site.journal.lines(Mark::Done).into_iter().map(|line| line.id).collect::<HashSet<_>>()
        };
        until("every confirmed job is done", async || done() == ids.iter().copied().collect())
            .await;
    }
}

#[tokio::test]
async fn a_silent_network_ends_a_publish_and_is_noticed_by_an_idle_worker() {
    let (site, proxy) = Site::new().await.proxied();
    let config = with_silence_probe(site.config(), Duration::from_secs(4));
    let worker = Running::start(federation_sdk::Worker::new(config, site.drill()));
    let publisher = Publisher::connect(&site.config().with_publish_timeout(Duration::from_secs(5)))
        .await
        .unwrap();
    publisher.publish_confirmed(&Act::Succeed).await.unwrap();
    worker.until(Seen::Done, 1).await;
    proxy.set(Flow::Silent);
    let unanswered = publisher.publish_confirmed(&Act::Succeed).await;
    assert!(matches!(unanswered, Err(PublishError::Unconfirmed { .. })), "{unanswered:?}");
    until_within(Duration::from_secs(85), "the worker notices", async || {
        worker.count(Seen::Error("silent")) == 1
    })
    .await;
    proxy.set(Flow::Open);
    publisher.publish_confirmed(&Act::Succeed).await.unwrap();
    worker.until(Seen::Done, 2).await;
}

#[tokio::test]
async fn a_worker_is_not_ready_while_its_queue_is_deleted_and_resumes_after() {
    for site in Site::of_both_kinds().await {
        let worker = site.work(site.drill());
        until("it consumes", async || site.count(QUEUE).await.1 == 1).await;
        site.delete(&format!("queues/{{}}/{QUEUE}")).await;
        worker.until(Seen::Error("does not exist"), 1).await;
        assert_eq!(
            (worker.handle.is_ready(), worker.handle.connection_state()),
            (false, ConnectionState::Reconnecting)
        );
        site.apply().await;
        site.publish(Act::Succeed).await;
        worker.until(Seen::Done, 1).await;
        assert!(worker.handle.is_ready());
    }
}

#[tokio::test]
async fn under_a_memory_alarm_acks_go_on_and_publishes_and_shutdown_end() {
    let broker = Broker::own();
    let site = Site::on(&broker, Queues::Quorum, &[QUEUE]).await;
    let acts = [
        vec![Act::FailOnce, Act::AwaitFlag("go".into())],
        vec![Act::Succeed; 20],
        vec![Act::Reject("no".into())],
    ];
    site.publish_all(acts.concat()).await;
    let worker = site.start("drill-worker");
    site.journal.until(Mark::Started, 2).await;
    broker.set_memory_alarm(true);
    let publisher = Publisher::connect(&site.config().with_publish_timeout(Duration::from_secs(2)))
        .await
        .unwrap();
    let says_blocked = async || {
        publisher
            .publish_confirmed(&Act::Succeed)
            .await
            .is_err_and(|it| it.to_string().contains("blocked"))
    };
    until("a publish says that the broker is blocked", says_blocked).await;
    let doctor = async || site.fedctl("doctor --file definitions.json").await.stdout;
    until("doctor names the alarm", async || doctor().await.contains("memory alarm")).await;
    site.journal.raise("go");
    site.journal.until(Mark::Started, 23).await;
    worker.terminate();
    worker.ended().await.exits(0);
    broker.set_memory_alarm(false);
    let _worker = site.work(site.drill());
    until("the rejected job is parked", async || site.count("drill.dlq").await.0 >= 1).await;
}

#[tokio::test]
async fn each_failure_to_connect_has_its_own_cause_and_shows_no_password() {
    let site = strict_site().await;
    let (silent, proxy) = site.proxied();
    proxy.set(Flow::Silent);
    let url = |url: String| site.with("AMQP_URL", &url);
    for (site, kind) in [
        (
            url(site.url(site.node.amqp_port).replace("://", "://federation:hunter2@")),
            ErrorKind::Login,
        ),
        (url(site.full_url() + "-other"), ErrorKind::Vhost),
        (url(site.url(free_port().unwrap())), ErrorKind::Unreachable),
        (silent, ErrorKind::Timeout),
        (over_tls(&site), ErrorKind::Tls),
    ] {
        let (config, traced) = (site.config(), site.with("RUST_LOG", "trace"));
        let (error, ran) =
            tokio::join!(Publisher::connect(&config), traced.start("drill-worker").ended());
        assert_eq!(error.as_ref().unwrap_err().kind(), kind, "{error:?}");
        let shown = format!("{error:?} {config:?} {:?} ", ran.exits(1));
        assert!(!shown.contains("hunter2") && !shown.contains(site.password()), "{shown}");
    }
}

#[tokio::test]
async fn tls_with_a_private_ca_carries_a_megabyte() {
    let ca = STRICT.certificates.path("ca.pem");
    let site = over_tls(&strict_site().await).with("AMQP_CA_FILE", ca.to_str().unwrap());
    let _worker = site.work(site.drill());
    site.publish(Act::All(vec![Act::Succeed; 110_000])).await;
    site.journal.until(Mark::Done, 1).await;
}

#[tokio::test]
async fn five_hundred_reconnects_leave_threads_descriptors_and_memory_flat() {
    let (site, proxy) = Site::new().await.proxied();
    let worker = site.start("drill-worker 25");
    let mut figures = Vec::new();
    for round in 1..=24 {
        until("all are connected", async || {
            worker.log().matches("connected host").count() >= 25 * round
        })
        .await;
        let descriptors =
            std::fs::read_dir(format!("/proc/{}/fd", worker.id())).unwrap().count() as u64;
        figures.push([worker.figure("Threads"), descriptors, worker.figure("VmRSS")]);
        proxy.cut();
    }
    let (early, late) = (figures[3], figures[23]);
    assert!(
        late[0] <= early[0] + 5 && late[1] <= early[1] + 10 && late[2] <= early[2] + 8192,
        "{figures:?}"
    );
}

#[tokio::test]
async fn clients_move_on_to_a_live_node() {
    let site = Site::new().await;
    let [first, second] = [(); 2].map(|()| Proxy::to(site.node.amqp_port));
    let site = site.with(
        "AMQP_URL",
        &[free_port().unwrap(), first.port, second.port].map(|port| site.url(port)).join(","),
    );
    let (worker, publisher) = (site.work(site.drill()), site.publisher().await);
    worker.until(Seen::ConnectedTo(first.port), 1).await;
    first.set(Flow::Refusing);
    worker.until(Seen::ConnectedTo(second.port), 1).await;
    publisher.publish_confirmed(&Act::Succeed).await.unwrap();
    worker.until(Seen::Done, 1).await;
}

#[tokio::test]
async fn a_pause_holds_across_a_reconnect_that_is_in_progress() {
    let site = Site::new().await;
    let (through, proxy) = site.proxied();
    let worker = through.work(site.drill());
    worker.until(Seen::Connected, 1).await;
    proxy.set(Flow::Refusing);
    worker.until(Seen::ReconnectFailed, 1).await;
    worker.handle.pause();
    site.publish(Act::Succeed).await;
    proxy.set(Flow::Open);
    worker.until(Seen::Reconnected, 1).await;
    assert_stays_unsubscribed(&site, &through, 1).await;
    worker.handle.resume();
    worker.until(Seen::Done, 1).await;
}
