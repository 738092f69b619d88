//! The ledger in an application's own Postgres, with that application's settings and habits.

use federation_sdk::testing::TestDatabase;
use federation_tests::*;
use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, Connection, Executor, postgres::PgListener};

use crate::shell_site::{LAST, PAGES, ShellSite};

/// Runs a batch whose jobs retry and join, and then forgets it.
async fn run_a_pipeline(it: &ShellSite) {
    it.submit(1..=40, "").await;
    let split = format!(
        r#"[ "$FED_ATTEMPT" = 1 ] && exit 1; seq 3 | fedctl emit publish {PAGES} --then {LAST}"#
    );
    let workers = [
        it.work(&format!("{QUEUE} --slots 4 --backoff 10ms"), &split),
        it.work(&format!("{PAGES} --slots 4"), "fedctl emit cost 1"),
        it.work(&format!("{PAGES} --slots 4"), "fedctl emit cost 1"),
        it.work(LAST, ""),
    ];
    let status = it.wait(0).await;
    assert_eq!((&status["done"], &status["cost"]), (&200.into(), &120.0.into()));
    it.site.fedctl("batch forget b").await.exits(0);
    for worker in workers {
        let log = worker.log();
        assert!(!log.contains("database failed") && !log.contains("holds a lock"), "{log}");
    }
}

#[tokio::test]
async fn only_one_of_the_enqueues_that_overlap_notifies_and_all_their_jobs_run() {
    let it = ShellSite::new().await;
    let mut listener = PgListener::connect(&it.database.url()).await.unwrap();
    listener.listen("federation").await.unwrap();
    let mut open = Vec::new();
    for job in 0..3 {
        let mut session = it.database.connect().await;
        let enqueue = format!("BEGIN; SELECT federation.enqueue('{QUEUE}', '{job}')");
        session.execute(AssertSqlSafe(enqueue)).await.unwrap();
        open.push(session);
    }
    for mut session in open {
        session.execute("COMMIT").await.unwrap();
    }
    it.database.execute("NOTIFY federation, 'end'").await;
    let mut notifications = 0;
    while listener.recv().await.unwrap().payload() != "end" {
        notifications += 1;
    }
    assert_eq!(notifications, 1);
    let _worker = it.work(QUEUE, "");
    it.until_count("state = 'done'", 3).await;
}

#[tokio::test]
async fn the_databases_default_isolation_makes_no_difference() {
    let it = ShellSite::new().await;
    let name = it.select("current_database()").await;
    for setting in
        ["default_transaction_isolation = serializable", "standard_conforming_strings = off"]
    {
        it.database.execute(&format!("ALTER DATABASE {name} SET {setting}")).await;
    }
    it.database.execute("DROP SCHEMA federation CASCADE").await;
    for ran in join_all((0..6).map(|_| it.site.fedctl("migrate"))).await {
        ran.exits(0);
    }
    run_a_pipeline(&it).await;
    it.enqueue("'1', batch => 'u1'").await;
}

#[tokio::test]
async fn a_publication_of_all_tables_makes_no_difference() {
    let it = ShellSite::new().await;
    it.database
        .execute("DROP SCHEMA federation CASCADE; CREATE PUBLICATION all_changes FOR ALL TABLES")
        .await;
    run_a_pipeline(&it).await;
    let keyless = "SELECT string_agg(relname, ' ') FROM pg_class c
        WHERE relnamespace = 'federation'::regnamespace AND relkind = 'r'
          AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)";
    assert_eq!(it.select(keyless).await, "");
}

#[tokio::test]
async fn a_transaction_that_stays_open_is_named_and_the_feeder_steps_over_what_it_keeps() {
    let it = ShellSite::new().await;
    it.submit(1..=60_000, "").await;
    let mut application = it.database.connect().await;
    let begin =
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL application_name = 'report'; SELECT 1";
    application.execute(begin).await.unwrap();
    it.database
        .execute(
            "DO $$ BEGIN FOR n IN 1..400 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$",
        )
        .await;
    // This stands for workers that have run nearly all of them.
    it.database
        .execute(
            "UPDATE federation.jobs SET state = 'running' WHERE seq <= 59700;
             UPDATE federation.jobs SET state = 'done', finished_at = now() WHERE state = 'running'",
        )
        .await;
    let script = r#"[ "$job" = 59750 ] && [ "$FED_ATTEMPT" = 1 ] && exit 1; await go"#;
    let _worker = it.work(&format!("{QUEUE} --slots 4 --backoff 10ms"), script);
    until("the doctor names it", async || {
        it.site.fedctl("doctor").await.stdout.contains(", report)")
    })
    .await;
    let has_shortcuts = "SELECT count(shortcuts) FROM federation.queues";
    until("there are shortcuts", async || it.select(has_shortcuts).await == "1").await;
    let mut session = it.database.connect().await;
    let look =
        format!("BEGIN; SET enable_seqscan = off; SELECT * FROM federation.lanes('{QUEUE}')");
    session.execute(AssertSqlSafe(look)).await.unwrap();
    let entries = sqlx::query_scalar(
        "SELECT pg_stat_get_xact_tuples_returned('federation.jobs_ready'::regclass)",
    );
    let entries: i64 = entries.fetch_one(&mut session).await.unwrap();
    assert!((1..1000).contains(&entries), "{entries}");
    session.close().await.unwrap();

    it.enqueue("'0'").await;
    it.raise("go");
    it.wait(0).await;
    it.until_count("batch IS NULL AND state = 'done'", 1).await;
    assert_eq!(it.ran(QUEUE).len(), 302);
}

#[tokio::test]
async fn what_a_url_asks_for_is_honoured_or_refused_and_no_secret_is_shown() {
    let it = ShellSite::new().await;
    let url = it.database.url();
    let migrate = async |url: &str| {
        let site = it.site.with("FEDERATION_DATABASE_URL", url).with("RUST_LOG", "trace");
        let ran = site.fedctl("batch wait b").await;
        assert!(!format!("{ran:?}").contains("hunter"), "{ran:?}");
        ran.stderr
    };
    for (query, says) in [
        ("sslpassword=hunter2", "sslpassword cannot be honoured"),
        ("password=a&hunter=2", "a parameter that libpq does not know"),
        ("channel_binding=require", "sslmode=verify-full"),
        ("target_session_attrs=standby", "must be read-write"),
        ("sslmod=require", "no parameter \"sslmod\""),
        (
            "channel_binding=prefer&keepalives=1&schema=public&connect_timeout=30",
            "there is no batch",
        ),
    ] {
        assert_has(&migrate(&format!("{url}?{query}")).await, says);
    }

    // The first host is down, and the second is read-only and takes the same login.
    let standby = TestDatabase::start().unwrap();
    let (login, name) = (url.split(['/', '@']).nth(2).unwrap(), url.rsplit('/').next().unwrap());
    let (standby, password) = (Database::on(&standby), login.split_once(':').unwrap().1);
    for statement in [
        format!("CREATE DATABASE {name}"),
        format!(
            "ALTER DATABASE {name} SET default_transaction_read_only = on; ALTER ROLE federation PASSWORD '{password}'"
        ),
    ] {
        standby.execute(&statement).await;
    }
    let down = federation_sdk::internal::dev::free_port().unwrap();
    let hosts = format!("127.0.0.1:{down},127.0.0.1:{}", standby.port());
    let all = format!("postgres://{login}@{hosts},127.0.0.1:{}/{name}", it.database.port());
    assert_has(&migrate(&all).await, "there is no batch");
    let without_primary =
        format!("postgres://{login}@{hosts}/{name}?target_session_attrs=read-write");
    assert_has(&migrate(&without_primary).await, "it is a standby, or read-only");
}

#[tokio::test]
async fn two_files_of_the_same_keys_in_opposite_orders_are_both_enqueued() {
    let it = ShellSite::new().await;
    // Each insert is slow, so that the two meet in the middle.
    it.database
        .execute(
            "CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN PERFORM pg_sleep(0.004); RETURN NEW; END $$;
             CREATE TRIGGER slowly BEFORE INSERT ON federation.job_bodies FOR EACH ROW EXECUTE FUNCTION slowly()",
        )
        .await;
    for keys in [400, 1100] {
        let lines: Vec<_> = (0..keys).map(|n| format!(r#"{{"k": "{keys}-{n}"}}"#)).collect();
        it.site.write("up.jsonl", lines.join("\n"));
        it.site.write("down.jsonl", lines.into_iter().rev().collect::<Vec<_>>().join("\n"));
        let publish = async |file| {
            let ran =
                it.site.fedctl(&format!("publish {QUEUE} {file} --track --key k --json")).await;
            ran.exits(0).json()["added"].as_u64().unwrap()
        };
        let (up, down) = tokio::join!(publish("up.jsonl"), publish("down.jsonl"));
        assert!(up.max(down) == keys && up + down >= keys, "{up} and {down}");
    }
    it.until_count("true", 1500).await;
}

#[tokio::test]
async fn the_runnable_work_leaves_out_what_has_ended_waits_or_is_paused() {
    let it = ShellSite::new().await;
    let runnable = async || it.select(&format!("federation.runnable('{QUEUE}')")).await;
    it.submit(1..=300, "").await;
    it.enqueue("'1'").await;
    it.enqueue("'2', run_at => now() + '1 h'").await;
    it.select(&format!("federation.cancel('{}')", it.enqueue("'3'").await)).await;
    assert_eq!(runnable().await, "301");
    assert_eq!(it.select(&format!("federation.runnable('{QUEUE}', 7)")).await, "7");
    it.site.fedctl("batch pause b").await.exits(0);
    let status = it.site.fedctl(&format!("status {QUEUE} --json")).await.exits(0).json();
    assert_eq!(status["queues"][0]["runnable"], 1);
    it.site.fedctl("pause --all").await;
    assert_eq!(runnable().await, "0");
}
