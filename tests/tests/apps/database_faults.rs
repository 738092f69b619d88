//! Postgres that is silent, full, the wrong one, in another encoding, behind a pooler or TLS.

use std::{num::NonZeroU32, time::Duration};

use federation_sdk::{RateLimit, internal::dev::free_port, testing::TestDatabase};
use federation_tests::*;
use futures_util::future::join_all;
use serde_json::json;
use sqlx::Connection;
use tempfile::TempDir;

use crate::site_with_ledger;

const URL: &str = "FEDERATION_DATABASE_URL";
const MINUTE: Duration = Duration::from_secs(60);

async fn submit(site: &Site, jobs: &[Act]) -> Ran {
    site.write("jobs.json", json!(jobs).to_string());
    site.fedctl(&format!("batch submit b {QUEUE} jobs.json")).await
}

async fn ended_within_a_minute(mut process: Process) -> Ran {
    until_within(MINUTE, "the command ends", async || process.has_ended()).await;
    process.ended().await
}

#[tokio::test]
async fn a_worker_recovers_and_a_wait_ends_when_their_connections_go_silent_twice() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let proxy = Proxy::to(database.port());
    let through = site.with(URL, &database.url_at(proxy.port));
    let flags = ["first", "second"];
    submit(&site, &flags.map(|flag| Act::AwaitFlag(flag.into()))).await.exits(0);
    let (_worker, wait) = (through.start("drill-worker"), through.start("fedctl batch wait b"));
    until("both are connected", async || proxy.accepted() >= 2).await;
    for (done, flag) in (1..).zip(flags) {
        site.journal.until(Mark::Started, done).await;
        proxy.set(Flow::OnlyNew);
        site.journal.raise(flag);
        let is_recorded =
            async || site.fedctl("batch status b --json").await.json()["done"] == done;
        until_within(MINUTE, "the job is recorded", is_recorded).await;
    }
    // A wait outlasts an outage only once it has had a first count. It may still be connecting.
    let waited = ended_within_a_minute(wait).await;
    let silences = ["Postgres did not answer", "it did not answer within 8s"];
    assert!(
        waited.status.success() || silences.iter().any(|it| waited.stderr.contains(it)),
        "{waited:?}"
    );
    assert_eq!(site.journal.count(Mark::Started), 2);
}

#[tokio::test]
async fn commands_whose_connection_goes_silent_fail_with_the_cause_and_free_their_locks() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    submit(&site, &[Act::Succeed]).await.exits(0);
    let worker = site.start("drill-worker");
    site.fedctl("batch wait b").await.exits(0);
    drop(worker);
    let proxy = Proxy::to(database.port());
    let through = site.with(URL, &database.url_at(proxy.port));
    // The lock stops each command in the middle of its work.
    let mut holder = database.connect().await;
    sqlx::raw_sql("BEGIN; LOCK federation.jobs").execute(&mut holder).await.unwrap();
    let commands = [&*format!("submit b {QUEUE} jobs.json"), "status b", "wait b", "finish b"]
        .map(|command| through.start(&format!("fedctl batch {command}")));
    let waiting = "SELECT count(*) = 4 FROM pg_locks WHERE NOT granted AND relation = 'federation.jobs'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    until("all four wait", async || {
        sqlx::query_scalar(waiting).fetch_one(&mut holder).await.unwrap()
    })
    .await;
    proxy.set(Flow::OnlyNew);
    holder.close().await.unwrap();

    let second = through.start(&format!("fedctl batch submit b {QUEUE} jobs.json"));
    for (ran, code) in
        join_all(commands.map(ended_within_a_minute)).await.into_iter().zip([1, 1, 1, 1])
    {
        assert_has(&ran.exits(code).stderr, "Postgres did not answer");
    }
    assert_has(&ended_within_a_minute(second).await.exits(0).stderr, "waiting for another submit");
}

#[tokio::test]
async fn a_submit_whose_input_stalls_keeps_its_transaction_alive() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let batch = federation_sdk::Batch::new(&site.config(), "b").unwrap();
    let mut manifest = batch.manifest().await.unwrap();
    manifest.add(&Act::Succeed).await.unwrap();
    let mut observer = database.connect().await;
    let kept_alive = "SELECT EXISTS (SELECT FROM pg_stat_activity
                      WHERE datname = current_database() AND state = 'idle in transaction' AND state_change > xact_start + interval '3 s')";
    until("the transaction shows that it is alive", async || {
        sqlx::query_scalar(kept_alive).fetch_one(&mut observer).await.unwrap()
    })
    .await;
    assert_eq!(manifest.submit().await.unwrap().added, 1);
}

#[tokio::test]
async fn each_failure_to_connect_is_named() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    database.execute("CREATE ROLE few LOGIN PASSWORD 'hunter2' CONNECTION LIMIT 0").await;
    let port = database.port();
    for (url, cause) in [
        (format!("postgres://few:hunter2@127.0.0.1:{port}/postgres"), "too many connections"),
        (
            format!("postgres://federation:hunter2@127.0.0.1:{port}/postgres"),
            "password authentication failed",
        ),
        (database.url() + "-other", "does not exist"),
        (database.url_at(free_port().unwrap()), "refused"),
    ] {
        let error = site.with(URL, &url).fedctl("batch list").await.exits(1).stderr;
        assert_has(&error, cause);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn text_that_the_database_cannot_hold_blocks_nothing() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let url = database.url() + "_latin1";
    let name = url.rsplit('/').next().unwrap();
    database.execute(&format!("CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")).await;
    let site = site.with(URL, &url);
    submit(&site, &[Act::Reject("no ‘café’".into()), Act::Succeed]).await.exits(0);
    let follow_up = Act::FollowUp { queue: QUEUE.into(), act: Act::Succeed.into() };
    let foreign = ["nul\0", "‘quoted’"].map(|batch| {
        let body = json!({"v": 1, "id": uuid::Uuid::new_v4(), "queue": QUEUE, "batch": batch,
                          "created_at": "2026-12-25T17:00:00Z", "payload": follow_up});
        (body.to_string().into(), <_>::default())
    });
    site.inject(QUEUE, foreign).await;
    let _worker = site.start("drill-worker");
    let status =
        ended_within_a_minute(site.start("fedctl batch wait b --json")).await.exits(1).json();
    assert_eq!(status["causes"][0]["sample"]["error"], r"no \u2018caf\u00e9\u2019");
    site.journal.until(Mark::Done, 5).await;
    assert_eq!(site.dead(|job| job.error().to_owned()).await, [r"no \u2018caf\u00e9\u2019"]);
    let limit = RateLimit::new(&site.config(), "‘quoted’", NonZeroU32::MIN, Duration::ZERO);
    limit.unwrap().acquire().await.unwrap();
}

#[tokio::test]
async fn batches_checkpoints_and_rate_limits_work_through_pgbouncer() {
    let folder = TempDir::new().unwrap();
    // With two sessions handed out in turn, a client rarely gets the same one twice.
    let transaction = "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1";
    let lenient = format!("{transaction}\nignore_startup_parameters = options, extra_float_digits");
    for settings in ["pool_mode = session", transaction, &lenient] {
        let (site, database) = site_with_ledger(&[QUEUE]).await;
        let (_pgbouncer, url) = pgbouncer(&database, &folder, settings).await;
        let site = site.with(URL, &url);
        let follow_up = Act::FollowUp { queue: QUEUE.into(), act: Act::Succeed.into() };
        let jobs = [
            vec![Act::CountTo(2); 15],
            vec![follow_up; 15],
            vec![Act::RejectUntilFlag("ink".into())],
        ];
        submit(&site, &jobs.concat()).await.exits(0);
        let worker = site.start("drill-worker 3");
        assert_eq!(site.fedctl("batch wait b --json").await.exits(1).json()["done"], 45);
        site.journal.raise("ink");
        site.fedctl("batch finish b").await.exits(0);
        site.fedctl("batch wait b").await.exits(0);
        site.fedctl("batch forget b").await.exits(0);
        let limit = RateLimit::new(&site.config(), "limit", NonZeroU32::MAX, MINUTE).unwrap();
        assert!(join_all([(); 8].map(|()| limit.acquire())).await.iter().all(Result::is_ok));
        assert!(!worker.log().contains("database"), "{}", worker.log());
    }
}

#[tokio::test]
async fn sslmode_require_with_a_root_certificate_verifies_the_server() {
    let server = TestDatabase::start().unwrap();
    let (site, database) = (Site::new().await, Database::on(&server));
    let (ours, other) = (Certificates::generate(), Certificates::generate());
    let copy = |name| {
        let pem = std::fs::read_to_string(ours.path(name)).unwrap();
        format!(
            "COPY (SELECT unnest(string_to_array('{pem}', chr(10)))) TO PROGRAM 'umask 77; cat > {name}'"
        )
    };
    for statement in [
        &*copy("cert.pem"),
        &copy("key.pem"),
        "ALTER SYSTEM SET ssl_cert_file = 'cert.pem'",
        "ALTER SYSTEM SET ssl_key_file = 'key.pem'",
        "ALTER SYSTEM SET ssl = on",
        "SELECT pg_reload_conf()",
    ] {
        database.execute(statement).await;
    }
    let list = async |parameters: String| {
        site.with(URL, &format!("{}?sslmode=require{parameters}", database.url()))
            .fedctl("batch list")
            .await
    };
    let trusting =
        |authority: &Certificates| format!("&sslrootcert={}", authority.path("ca.pem").display());
    until("the server speaks TLS", async || list(String::new()).await.status.success()).await;
    list(trusting(&ours)).await.exits(0);
    assert_has(&list(trusting(&other)).await.exits(1).stderr, "certificate");
}

#[tokio::test]
async fn a_hold_stops_callers_that_are_already_waiting_for_their_turn() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    for site in [site.with(URL, ""), site] {
        let limit = RateLimit::new(&site.config(), "held", NonZeroU32::MIN, Duration::from_secs(2))
            .unwrap();
        limit.acquire().await.unwrap();
        let (waiting, _) = tokio::join!(biased; limit.acquire(), limit.hold(MINUTE, "blocked"));
        assert_has(&waiting.unwrap_err().to_string(), "on hold");
    }
}
