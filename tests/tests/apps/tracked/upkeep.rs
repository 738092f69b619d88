//! What workers and `fedctl relay` do for tracked jobs, with no daemon.

use federation_tests::*;
use sqlx::Connection;

use super::{application, run_one_more, started};

#[tokio::test]
async fn with_the_broker_down_an_enqueue_succeeds_and_its_job_runs_when_it_is_back() {
    let (site, app) = application().await;
    let (through, proxy) = site.proxied();
    let _worker = through.start("drill-worker");
    run_one_more(&app).await;
    proxy.set(Flow::Refusing);
    site.write("job.json", "\"succeed\"");
    let published = through.fedctl(&format!("publish {QUEUE} job.json --track")).await.exits(0);
    let ids = [published.stdout.trim().parse().unwrap(), app.enqueue(&Act::Succeed, "").await];
    assert_eq!(app.count("federation.job_status WHERE state = 'pending'").await, 2);
    proxy.set(Flow::Open);
    for id in ids {
        app.until_state(id, "done").await;
    }
}

#[tokio::test]
async fn the_follow_up_of_a_killed_parent_is_sent_by_the_workers_of_its_queue() {
    let (site, database) = crate::site_with_ledger(&[QUEUE, "drill.next"]).await;
    let follow_up = Act::FollowUp { queue: "drill.next".into(), act: Act::Succeed.into() };
    let parent = Act::All(vec![follow_up, Act::AwaitFlag("never".into())]);
    site.write("jobs.json", serde_json::json!([parent]).to_string());
    site.fedctl(&format!("batch submit b {QUEUE} jobs.json")).await.exits(0);
    let app = tracked::Application::new(&site, database).await;
    let mut worker = site.start("drill-worker");
    let child = "federation.job_status WHERE queue = 'drill.next'";
    until("the follow-up is recorded", async || app.count(child).await == 1).await;
    worker.kill();
    let _next = site.start("fedctl work drill.next -- true");
    until("it is done", async || app.count(&format!("{child} AND state = 'done'")).await == 1)
        .await;
}

#[tokio::test]
async fn the_job_of_a_vanished_machine_is_sent_again_once_its_lease_has_lapsed() {
    let (site, app) = application().await;
    let ((through, to_broker), to_database) = (site.proxied(), Proxy::to(app.database.port()));
    let url = app.database.url_at(to_database.port);
    let _vanished = through.with("FEDERATION_DATABASE_URL", &url).start("drill-worker");
    let id = app.enqueue(&Act::AwaitFlag("never".into()), "").await;
    site.journal.until(Mark::Started, 1).await;
    // The broker goes on believing that the first worker has the job.
    to_broker.set(Flow::Silent);
    to_database.set(Flow::Silent);
    let _other = site.start("drill-worker");
    until("the job runs again", async || {
        // This skips the minute in which the lease lapses and Postgres proves steady.
        let skip = "UPDATE federation.queues SET steady_since = now() - interval '1 h';
                        UPDATE federation.jobs SET lease_until = now() - interval '1 min'
                        WHERE lease_until IS NOT NULL AND epoch = 1";
        app.database.execute(skip).await;
        site.journal.count(Mark::Started) == 2
    })
    .await;
    assert_eq!(site.journal.attempts(id), [1, 1]);
}

#[tokio::test]
async fn pruning_works_in_small_steps_around_locks_and_keeps_what_is_still_needed() {
    let (site, app) = application().await;
    let mut kept = Vec::new();
    for (state, more, age) in [
        ("done", ", key => 'long', unique_for => '30 days'", "8 days"),
        ("dead", "", "8 days"),
        ("done", "", "6 days"),
    ] {
        let id = app.enqueue(&Act::Succeed, more).await;
        let end = format!("state = '{state}', finished_at = now() - interval '{age}'");
        app.database.execute(&format!("UPDATE federation.jobs SET {end} WHERE id = '{id}'")).await;
        kept.push(id);
    }
    let locked = app.enqueue(&Act::Succeed, "").await;
    // The trigger notes how many jobs each transaction deletes.
    let old_jobs = format!(
        "SELECT federation.enqueue('{QUEUE}', '1', key => n::text) FROM generate_series(1, 3000) AS n;
         UPDATE federation.jobs SET state = 'done', finished_at = now() - interval '8 days' WHERE state = 'ready';
         CREATE TABLE public.deletes (transaction bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.deletes VALUES (txid_current()); RETURN NULL; END';
         CREATE TRIGGER note AFTER DELETE ON federation.jobs FOR EACH ROW EXECUTE FUNCTION note()"
    );
    app.database.execute(&old_jobs).await;
    let mut holder = app.database.connect().await;
    let mut open = holder.begin().await.unwrap();
    let lock = sqlx::query("SELECT FROM federation.jobs WHERE id = $1::uuid FOR UPDATE");
    lock.bind(locked.to_string()).execute(&mut *open).await.unwrap();

    let _worker = site.start("drill-worker");
    until("the old jobs are gone", async || app.count("deletes").await == 3000).await;
    open.rollback().await.unwrap();
    until("the locked one is gone", async || app.status(locked).await.is_null()).await;
    let largest = "SELECT count(*) FROM deletes GROUP BY transaction ORDER BY 1 DESC";
    assert!(app.column::<i64>(largest).await[0] <= 1000);
    for (table, rows) in [("job_status", 3), ("job_bodies", 3), ("job_keys", 1)] {
        assert_eq!(app.count(&format!("federation.{table}")).await, rows, "{table}");
    }
    assert_eq!(app.enqueue(&Act::Succeed, ", key => 'long'").await, kept[0]);
}

#[tokio::test]
async fn relay_sends_jobs_and_fires_schedules_for_a_worker_that_has_no_database() {
    let (site, app) = application().await;
    let add = format!("schedule add s {QUEUE} --cron @yearly --payload \"succeed\"");
    site.fedctl(&add).await.exits(0);
    let _worker = site.with("FEDERATION_DATABASE_URL", "").start("drill-worker");
    let relay = site.start(&format!("fedctl relay {QUEUE} --hand-off"));
    // The second tick is not skipped, although no worker reports the first one's end.
    for ticks in 1..=2 {
        app.database.execute("UPDATE federation.schedules SET next_at = '2016-01-01Z'").await;
        site.journal.until(Mark::Done, ticks).await;
        let open = "federation.jobs WHERE finished_at IS NULL";
        until("the job has left the queue", async || app.count(open).await == 0).await;
    }
    let id = app.enqueue(&Act::Succeed, "").await;
    site.journal.until(Mark::Done, 3).await;
    assert_eq!(started(&site)[2], id);
    let shown = async || site.fedctl(&format!("job {id} --json")).await.exits(0).json();
    until("it says so", async || shown().await["state"] == "sent").await;
    assert_has(&site.fedctl(&format!("cancel {id}")).await.stdout, "cannot be cancelled");
    relay.terminate();
    relay.ended().await.exits(0);
}
