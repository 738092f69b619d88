//! `fedctl pause` and `fedctl resume`.

use std::time::SystemTime;

use federation_sdk::{
    internal::{FleetRecords, dev::free_port},
    testing::TestDatabase,
};
use federation_tests::*;
use serde_json::json;
use tempfile::TempDir;

use super::{URL, findings, status, until_found};
use crate::site_with_ledger;

fn last_start(site: &Site) -> SystemTime {
    site.journal.lines(Mark::Started).iter().map(|run| run.at).max().unwrap()
}

#[tokio::test]
async fn no_job_starts_after_a_pause_returns_not_even_in_a_new_worker() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let site = site.with("USER", "ann");
    let _workers = [site.start("drill-worker 1 3"), site.start("drill-worker 2")];
    site.until_workers(&["idle"; 2]).await;
    site.publish_all(vec![Act::Sleep(100); 150]).await;
    site.journal.until(Mark::Done, 5).await;
    let paused = site.fedctl("pause drill.jobs --reason upgrade --json").await.exits(0).json();
    let returned = SystemTime::now();
    assert_eq!((&paused["obeyed"], &paused["disobeying"]), (&json!(2), &json!([])));

    site.publish(Act::Succeed).await;
    let _later = site.start("drill-worker");
    let workers = site.until_workers(&["paused"; 3]).await;
    assert!(workers.iter().all(|it| it["reason"].as_str().unwrap().ends_with(": upgrade")));
    let condition = status(&site).await["condition"].clone();
    assert_eq!(json!([condition["state"], condition["reason"]]), json!(["paused", "upgrade"]));
    assert_eq!(findings(&site).await, ["note paused"]);
    assert!(last_start(&site) < returned);

    let resumed = site.fedctl("resume drill.jobs --json").await.exits(0).json();
    assert_eq!(resumed, json!({"resumed": [QUEUE], "still_paused": []}));
    site.journal.until(Mark::Done, 151).await;
    assert_has(&site.fedctl("resume drill.jobs").await.exits(0).stdout, "was not paused");
    assert_has(&site.fedctl("resume drill.jbos").await.exits(1).stderr, "does not exist");
    let activity = FleetRecords::required(&site.config()).unwrap().activity(None, 9).await.unwrap();
    assert!(activity.iter().all(|it| it.actor.starts_with("ann@") && it.subject == QUEUE));
    let actions: Vec<_> = activity.iter().map(|it| (&*it.action, it.reason.as_deref())).collect();
    assert_eq!(actions, [("resume", None), ("pause", Some("upgrade"))]);
}

#[tokio::test]
async fn a_pause_waits_for_running_jobs_only_when_asked_to() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.publish_all([Act::AwaitFlag("go".into()), Act::Succeed]).await;
    let _worker = site.start("drill-worker");
    site.journal.until(Mark::Started, 1).await;
    assert_eq!(site.fedctl("pause drill.jobs --json").await.exits(0).json()["running"], 1);
    let mut waiting = site.start("fedctl pause drill.jobs --wait --json");
    waiting.until_logged("Waiting for 1 job").await;
    assert!(!waiting.has_ended());
    site.journal.raise("go");
    assert_eq!(waiting.ended().await.exits(0).json()["running"], 0);
    assert_eq!([Mark::Started, Mark::Done].map(|mark| site.journal.count(mark)), [1, 1]);
}

#[tokio::test]
async fn a_pause_names_the_consumers_that_do_not_obey_and_stays_in_force() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let proxy = Proxy::to(database.port());
    let _obedient = site.start("drill-worker");
    let cut_off = site.with(URL, &database.url_at(proxy.port)).start("drill-worker");
    let without = site.with(URL, "").start("drill-worker");
    let (_connection, channel) = site.foreign_client().await;
    channel.basic_qos(1, <_>::default()).await.unwrap();
    let consuming = channel.basic_consume(QUEUE.into(), "".into(), <_>::default(), <_>::default());
    let _consumer = consuming.await.unwrap();
    site.until_workers(&["idle", "idle", "unknown", "unknown"]).await;
    proxy.set(Flow::Refusing);

    let ran = site.fedctl("pause --all --json").await.exits(1);
    for process in [&cut_off, &without] {
        assert_has(&ran.stderr, &format!(":{} (", process.id()));
    }
    assert_has(&ran.stderr, "error: 127.0.0.1:");
    assert_eq!(ran.json()["disobeying"].as_array().unwrap().len(), 3);
    assert_eq!(ran.json()["obeyed"], 1);
    until_found(&site, &["note paused", "problem pause_ignored", "problem silent_worker"]).await;

    let blind =
        site.with("AMQP_MANAGEMENT_URL", &format!("http://127.0.0.1:{}", free_port().unwrap()));
    assert_has(&blind.fedctl("pause drill.jobs").await.exits(1).stderr, "3 consumers");
    proxy.set(Flow::Open);
    site.until_workers(&["paused", "paused", "unknown", "unknown"]).await;
}

#[tokio::test]
async fn a_pause_of_all_binds_later_queues_which_can_be_resumed_one_by_one() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.fedctl("pause --all").await.exits(0);
    site.fedctl("topology add-queue drill.later --file definitions.json").await.exits(0);
    site.apply().await;
    let _workers = [site.start("drill-worker"), site.start("fedctl work drill.later -- true")];
    site.until_workers(&["paused"; 2]).await;
    site.fedctl("resume drill.later").await.exits(0);
    let workers = site.until_workers(&["paused", "idle"]).await;
    assert!(workers.iter().all(|it| (it["state"] == "paused") == (it["queues"] == json!([QUEUE]))));
    site.fedctl("pause drill.later").await.exits(0);
    let resumed = site.fedctl("resume --all --json").await.exits(0).json();
    assert_eq!(resumed, json!({"resumed": ["*"], "still_paused": ["drill.later"]}));
    site.fedctl("resume --all --every-pause").await.exits(0);
    site.until_workers(&["idle"; 2]).await;
}

#[tokio::test]
async fn a_timed_pause_ends_by_the_databases_clock_and_doctor_warns_before_jobs_expire() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    site.publish(Act::Succeed).await;
    site.fedctl("pause drill.jobs --for 5d").await.exits(0);
    until_found(&site, &["problem pause_outlasts_jobs"]).await;
    site.fedctl("pause drill.jobs --for 1h").await.exits(0);
    until_found(&site, &["note paused"]).await;
    database.execute("UPDATE federation.pauses SET paused_at = now() - interval '4 days'").await;
    until_found(&site, &["problem pause_outlasts_jobs"]).await;

    let _worker = site.start("drill-worker");
    site.until_workers(&["paused"]).await;
    database.execute("UPDATE federation.pauses SET ends_at = ends_at - interval '1 h'").await;
    site.journal.until(Mark::Done, 1).await;
    assert_has(&site.fedctl("resume --all").await.exits(0).stdout, "No queue was paused");
}

#[tokio::test]
async fn the_fleets_pause_and_a_handles_pause_are_lifted_separately() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let worker = site.work(site.drill());
    site.until_workers(&["idle"]).await;
    let until_reason = async |part: &str| {
        let says = |worker: &serde_json::Value| worker["reason"].to_string().contains(part);
        until(part, async || site.workers().await.iter().any(says)).await;
    };
    worker.handle.pause();
    site.fedctl("pause drill.jobs --reason fleet").await.exits(0);
    site.publish(Act::Succeed).await;
    site.fedctl("resume drill.jobs").await.exits(0);
    until_reason("its own handle").await;
    site.fedctl("pause drill.jobs --reason again").await.exits(0);
    worker.handle.resume();
    until_reason("again").await;
    assert_eq!((worker.handle.is_paused(), site.count(QUEUE).await), (false, (1, 0)));
    site.fedctl("resume drill.jobs").await.exits(0);
    worker.until(Seen::Done, 1).await;
}

#[tokio::test]
async fn a_pause_outlasts_restarts_of_postgres_and_the_brokers_connections_through_pgbouncer() {
    let (mut server, folder) = (TestDatabase::start().unwrap(), TempDir::new().unwrap());
    let settings = "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n\
                    server_login_retry = 1\nquery_wait_timeout = 1";
    let (_pgbouncer, url) = pgbouncer(&Database::on(&server), &folder, settings).await;
    let site = Site::new().await.with(URL, &url);
    let (through, proxy) = site.proxied();
    let worker = through.start("drill-worker 1 2");
    site.until_workers(&["idle"]).await;
    site.fedctl("pause drill.jobs").await.exits(0);
    site.publish(Act::Succeed).await;

    server.stop();
    worker.until_logged("cannot report to the fleet").await;
    proxy.cut();
    worker.until_logged("reconnected").await;
    server.restart().unwrap();
    site.until_workers(&["paused"]).await;
    assert_eq!(site.journal.count(Mark::Started), 0);
    until("it is resumed", async || site.fedctl("resume drill.jobs").await.status.success()).await;
    site.journal.until(Mark::Done, 1).await;
}

#[tokio::test]
async fn a_worker_that_cannot_read_its_first_orders_takes_no_job_until_it_can() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    site.fedctl("pause drill.jobs").await.exits(0);
    site.publish(Act::Succeed).await;
    let proxy = Proxy::to(database.port());
    proxy.set(Flow::Refusing);
    let worker = site.with(URL, &database.url_at(proxy.port)).start("drill-worker");
    worker.until_logged("taking no job until Postgres answers").await;
    proxy.set(Flow::Open);
    site.until_workers(&["paused"]).await;
    assert_eq!(site.journal.count(Mark::Started), 0);
    site.fedctl("resume drill.jobs").await.exits(0);
    site.journal.until(Mark::Done, 1).await;
}

#[tokio::test]
async fn a_bad_pause_is_refused_with_its_cause_and_pauses_nothing() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let long = format!("pause drill.jobs --reason {}", "é".repeat(501));
    for (command, code, cause) in [
        ("pause", 2, "required"),
        ("pause drill.jobs --all", 2, "cannot be used with"),
        ("pause drill.dlq", 2, "not work queues"),
        ("pause drill.jobs --for 10", 2, "unit"),
        ("pause drill.jobs drill.job", 1, "queue drill.job does not exist"),
        ("pause drill.jobs --for 0s", 1, "from a second to a year"),
        ("pause drill.jobs --for 9000y", 1, "from a second to a year"),
        (&long, 1, "at most 500 characters"),
    ] {
        assert_has(&site.fedctl(command).await.exits(code).stderr, cause);
    }
    assert_eq!(
        site.fedctl("resume --all --json").await.exits(0).json(),
        json!({"resumed": [], "still_paused": []})
    );
}
