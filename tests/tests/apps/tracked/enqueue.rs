//! `federation.enqueue`, in the application's own transactions.

use std::time::{Duration, SystemTime};

use federation_sdk::QueueName;
use federation_tests::{
    tracked::{Application, transactions_survive},
    *,
};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{application, run_one_more, started};

#[tokio::test]
async fn every_committed_job_runs_and_no_other_while_workers_and_servers_are_killed() {
    assert_eq!(transactions_survive(600).await.0, 400);
}

#[tokio::test]
async fn a_long_transaction_stalls_no_other_job_and_its_own_runs_when_it_commits() {
    let (site, app) = application().await;
    let _worker = site.start("drill-worker");
    let mut connection = app.database.connect().await;
    let mut long = connection.begin().await.unwrap();
    let early = Application::enqueue_on(&mut *long, &Act::Succeed, ", key => 'k'").await.unwrap();
    let later = [run_one_more(&app).await, run_one_more(&app).await];
    assert_eq!(started(&site), later);
    long.commit().await.unwrap();
    app.until_state(early, "done").await;
}

#[tokio::test]
async fn a_transaction_that_repeats_a_key_does_not_stall_the_job_that_holds_it() {
    let (site, app) = application().await;
    let first = app.enqueue(&Act::Succeed, ", key => 'k'").await;
    let mut connection = app.database.connect().await;
    let mut long = connection.begin().await.unwrap();
    let again = Application::enqueue_on(&mut *long, &Act::Succeed, ", key => 'k'").await;
    assert_eq!(again.unwrap(), first);
    let _worker = site.start("drill-worker");
    app.until_state(first, "done").await;
}

#[tokio::test]
async fn a_job_waits_for_its_time_in_the_ledger_and_not_in_the_broker() {
    let (site, app) = application().await;
    let _worker = site.start("drill-worker");
    let distant = app.enqueue(&Act::Succeed, ", run_at => now() + interval '400 days'").await;
    let asked_at = SystemTime::now();
    let soon = app.enqueue(&Act::Succeed, ", run_at => now() + interval '2 s'").await;
    app.until_state(soon, "done").await;
    assert!(site.journal.lines(Mark::Started)[0].at >= asked_at + Duration::from_secs(2));
    assert_eq!(
        (started(&site), &app.status(distant).await["state"]),
        (vec![soon], &"pending".into())
    );
    for queue in QUEUE.parse::<QueueName>().unwrap().domain().wait_queues() {
        assert_eq!(site.count(&queue).await.0, 0, "{queue}");
    }
}

#[tokio::test]
async fn sql_takes_exactly_the_queue_names_that_the_sdk_takes() {
    let (_site, app) = application().await;
    let mut connection = app.database.connect().await;
    let parts =
        ["a", "Z9", ".", "-", ":", "_", "dlq", "wait", "amq", " ", "\n", "é", &"x".repeat(123)];
    let mut random = fastrand::Rng::with_seed(1);
    let mut name = || (0..random.usize(..5)).map(|_| random.choice(parts).unwrap()).collect();
    let edges = ["a.dlq", "a.dlq.b", "a.b.dlq", "a.wait.1s", "a.wait", "amq.a", "amqp.a", "a\n"];
    let long = [246, 247].map(|length| "x".repeat(length));
    let names = edges.map(String::from).into_iter().chain(long).chain((0..300).map(|_| name()));
    for name in names {
        let call = sqlx::query("SELECT federation.enqueue($1, '1')").bind(&name);
        let called = call.execute(&mut connection).await;
        assert_eq!(called.is_ok(), name.parse::<QueueName>().is_ok(), "{name:?}: {called:?}");
    }
}

#[tokio::test]
async fn a_bad_argument_raises_an_error_in_the_callers_transaction() {
    let (_site, app) = application().await;
    let mut connection = app.database.connect().await;
    for (arguments, reason) in [
        ("NULL, '1'", "queue"),
        ("'q', NULL", "payload"),
        ("'q', to_jsonb(repeat('x', 17000000))", "bytes"),
        ("'q', '1', priority => 'urgent'", "priority"),
        ("'q', '1', key => 'k', unique_for => '-1 s'", "unique_for"),
        ("'q', '1', run_at => 'infinity'", "run_at"),
    ] {
        let call = AssertSqlSafe(format!("SELECT federation.enqueue({arguments})"));
        let error = sqlx::query(call).execute(&mut connection).await.expect_err(arguments);
        assert_has(&error.to_string(), reason);
    }
    assert_eq!(app.count("federation.job_status").await, 0);
}

#[tokio::test]
async fn a_granted_role_can_enqueue_and_look_up_and_nothing_else() {
    let (site, app) = application().await;
    // Roles belong to the whole server. The quote and the capital test the quoting.
    let role = format!("Shop\"{}", site.vhost);
    let quoted = format!("\"{}\"", role.replace('"', "\"\""));
    let grant = async || site.fedctl(&format!("migrate --grant {role}")).await;
    assert_has(&grant().await.exits(1).stderr, "there is no role");
    app.database.execute(&format!("CREATE ROLE {quoted}")).await;
    let mut shop = app.database.connect().await;
    let run = async |shop: &mut PgConnection, sql: &str| {
        let ran = sqlx::raw_sql(AssertSqlSafe(sql)).execute(shop).await;
        ran.map(drop).map_err(|error| error.to_string())
    };
    run(&mut shop, &format!("SET ROLE {quoted}")).await.unwrap();
    Application::enqueue_on(&mut shop, &Act::Succeed, "").await.unwrap_err();

    grant().await.exits(0);
    grant().await.exits(0);
    let id = Application::enqueue_on(&mut shop, &Act::Succeed, ", key => 'k'").await.unwrap();
    run(&mut shop, "SELECT * FROM federation.job_status").await.unwrap();
    let tables = format!(
        "SELECT relname::text FROM pg_class WHERE relnamespace = 'federation'::regnamespace
         AND has_table_privilege('{role}', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE') ORDER BY 1"
    );
    assert_eq!(app.column::<String>(&tables).await, ["job_status", "migrations"]);
    let functions = format!(
        "SELECT proname::text FROM pg_proc WHERE pronamespace = 'federation'::regnamespace
         AND prosecdef AND has_function_privilege('{role}', oid, 'EXECUTE') ORDER BY 1"
    );
    // All but `enqueue` only read.
    assert_eq!(
        app.column::<String>(&functions).await,
        ["blocker", "enqueue", "is_under_cancel", "runnable"]
    );

    let cancel = format!("SELECT federation.cancel('{id}')");
    assert_has(&run(&mut shop, &cancel).await.unwrap_err(), "permission denied");
    let documented = format!("GRANT EXECUTE ON FUNCTION federation.cancel TO {quoted}");
    app.database.execute(&documented).await;
    run(&mut shop, &cancel).await.unwrap();
    assert_eq!(app.status(id).await["state"], "cancelled");
}
