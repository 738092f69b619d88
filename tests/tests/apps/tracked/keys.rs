//! A key makes one job.

use federation_tests::{tracked::Application, *};
use sqlx::Connection;

use super::{application, started};

const KEY: &str = ", key => 'order-7'";

#[tokio::test]
async fn racing_enqueues_of_one_key_make_one_job() {
    let (_site, app) = application().await;
    let first = app.race("k", 8).await;
    assert_eq!(first.len(), 1);
    // The race for a key that has just been freed takes another path.
    app.database.execute("SELECT federation.cancel(id) FROM federation.job_status").await;
    let second = app.race("k", 8).await;
    assert!(second.len() == 1 && second != first, "{first:?} {second:?}");
    assert_eq!(app.count("federation.job_status").await, 2);
}

#[tokio::test]
async fn an_enqueue_waits_for_an_open_transaction_with_its_key_and_follows_its_fate() {
    let (_site, app) = application().await;
    let waiting =
        "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    for (end, is_same) in [("COMMIT", true), ("ROLLBACK", false)] {
        let (mut open, key) = (app.database.connect().await, format!(", key => '{end}'"));
        sqlx::raw_sql("BEGIN").execute(&mut open).await.unwrap();
        let first = Application::enqueue_on(&mut open, &Act::Succeed, &key).await.unwrap();
        let (second, _) = tokio::join!(app.enqueue(&Act::Succeed, &key), async {
            until("the second waits", async || app.count(waiting).await > 0).await;
            sqlx::raw_sql(end).execute(&mut open).await.unwrap();
        });
        assert_eq!(first == second, is_same);
        assert_eq!(app.status(second).await["state"], "pending");
    }
    assert_eq!(app.count("federation.job_status").await, 2);
}

#[tokio::test]
async fn a_snapshot_that_cannot_see_the_first_job_never_makes_a_second() {
    let (_site, app) = application().await;
    let mut late = app.database.connect().await;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
    sqlx::raw_sql(begin).execute(&mut late).await.unwrap();
    app.enqueue(&Act::Succeed, KEY).await;
    let error = Application::enqueue_on(&mut late, &Act::Succeed, KEY).await.unwrap_err();
    // This is the serialization failure, which such a caller retries.
    assert_eq!(error.as_database_error().unwrap().code().unwrap(), "40001");
    late.close().await.unwrap();
    assert_eq!(app.count("federation.job_status").await, 1);
}

#[tokio::test]
async fn a_done_job_holds_its_key_for_as_long_as_was_asked() {
    let (site, app) = application().await;
    let _worker = site.start("drill-worker");
    for (key, unique_for, done_ago, is_held) in [
        ("a", "", "23 h", true),
        ("b", "", "25 h", false),
        ("c", ", unique_for => '0'", "0 s", false),
        ("d", ", unique_for => '3 days'", "2 days", true),
    ] {
        let (act, more) = (Act::AwaitFlag(key.into()), format!(", key => '{key}'{unique_for}"));
        let first = app.enqueue(&act, &more).await;
        app.until_state(first, "running").await;
        assert_eq!(app.enqueue(&act, &more).await, first, "{key}");
        site.journal.raise(key);
        app.until_state(first, "done").await;
        let age = format!("finished_at = finished_at - interval '{done_ago}'");
        app.database
            .execute(&format!("UPDATE federation.jobs SET {age} WHERE id = '{first}'"))
            .await;
        let second = app.enqueue(&act, &more).await;
        assert_eq!(second == first, is_held, "{key}");
        app.until_state(second, "done").await;
    }
    assert_eq!(started(&site).len(), 6);
}

#[tokio::test]
async fn a_dead_job_frees_its_key_and_another_queue_has_keys_of_its_own() {
    let (site, app) = application().await;
    let _worker = site.start("drill-worker");
    let dead = app.enqueue(&Act::Reject("no such order".into()), KEY).await;
    app.until_state(dead, "dead").await;
    assert_eq!(app.status(dead).await["error"], "no such order");
    let second = app.enqueue(&Act::Succeed, KEY).await;
    app.until_state(second, "done").await;
    let other = format!("SELECT federation.enqueue('other.jobs', '1'{KEY})::text");
    assert_ne!(app.column::<String>(&other).await[0], second.to_string());
    assert_eq!(started(&site), [dead, second]);
}

#[tokio::test]
async fn a_running_job_is_replaced_by_a_cancel_and_an_enqueue_in_one_transaction() {
    let (site, app) = application().await;
    let _worker = site.start("drill-worker");
    let old = app.enqueue(&Act::AwaitFlag("never".into()), KEY).await;
    app.until_state(old, "running").await;
    let mut connection = app.database.connect().await;
    let mut transaction = connection.begin().await.unwrap();
    let cancel = sqlx::query("SELECT federation.cancel($1::uuid)").bind(old.to_string());
    cancel.execute(&mut *transaction).await.unwrap();
    let new = Application::enqueue_on(&mut *transaction, &Act::Succeed, KEY).await.unwrap();
    transaction.commit().await.unwrap();
    assert_ne!(new, old);
    app.until_state(new, "done").await;
}
