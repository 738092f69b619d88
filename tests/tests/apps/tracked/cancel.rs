//! Cancelling a tracked job.

use std::sync::{Arc, Mutex};

use federation_sdk::{Context, Handler, JobId, JobResult, Middleware, Next, Worker};
use federation_tests::*;
use tempfile::TempDir;

use super::{application, run_one_more, started};

/// Works until its job is cancelled.
struct Attentive;

impl Handler for Attentive {
    type Job = Act;

    async fn handle(&self, _: Act, ctx: &Context) -> JobResult {
        ctx.add_cost(2.0);
        ctx.cancelled().await;
        ctx.set_result("too late")
    }
}

/// Notes each run that came back through it, and whether that was as an error.
#[derive(Default)]
struct Audit(Mutex<Vec<(JobId, bool)>>);

impl Middleware for Audit {
    async fn wrap(&self, ctx: &Context, next: Next<'_>) -> JobResult {
        let result = next.run().await;
        self.0.lock().unwrap().push((ctx.id(), result.is_err()));
        result
    }
}

#[tokio::test]
async fn a_job_that_is_cancelled_before_it_starts_never_runs() {
    let (site, app) = application().await;
    let blocker = app.enqueue(&Act::AwaitFlag("go".into()), "").await;
    let _worker = site.start("drill-worker");
    site.journal.until(Mark::Started, 1).await;
    let sent = app.enqueue(&Act::Succeed, "").await;
    let timed = app.enqueue(&Act::Succeed, ", run_at => now() + interval '1 h'").await;
    site.fedctl(&format!("cancel {sent} {timed}")).await.exits(0);
    site.journal.raise("go");
    let last = run_one_more(&app).await;
    assert_eq!(started(&site), [blocker, last]);
    for id in [sent, timed] {
        assert_eq!(app.status(id).await["state"], "cancelled");
    }
    assert_eq!(site.count("drill.dlq").await.0, 0);
}

#[tokio::test]
async fn a_cancel_reaches_a_running_job_with_no_notification() {
    let (site, app) = application().await;
    // PgBouncer's transaction mode passes on no notification.
    let folder = TempDir::new().unwrap();
    let (_pooler, url) = pgbouncer(&app.database, &folder, "pool_mode = transaction").await;
    let worker = site.with("FEDERATION_DATABASE_URL", &url).work(Attentive);
    let id = app.enqueue(&Act::Succeed, "").await;
    app.until_state(id, "running").await;
    app.database.execute(&format!("SELECT federation.cancel('{id}')")).await;
    worker.until(Seen::Outcome("cancelled"), 1).await;
    let job = site.fedctl(&format!("job {id} --wait --json")).await.exits(1).json();
    assert_eq!(job["state"], "cancelled");
    assert_eq!((job["cost"].as_f64(), job["result"].is_null()), (Some(2.0), true));
}

#[tokio::test]
async fn a_job_that_ignores_its_cancel_is_dropped_and_still_passes_through_its_hooks() {
    let (site, app) = application().await;
    let audit = Arc::new(Audit::default());
    let worker = Worker::new(site.config(), site.drill()).with_middleware(audit.clone());
    let worker = Running::start(worker);
    let id = app.enqueue(&Act::AwaitFlag("never".into()), "").await;
    site.journal.until(Mark::Started, 1).await;
    site.fedctl(&format!("cancel {id}")).await.exits(0);
    worker.until(Seen::Outcome("cancelled"), 1).await;
    assert_eq!(*audit.0.lock().unwrap(), [(id, true)]);
    app.until_state(id, "cancelled").await;
    let next = run_one_more(&app).await;
    assert_eq!((started(&site), site.count("drill.dlq").await.0), (vec![id, next], 0));
}

#[tokio::test]
async fn a_cancel_outlasts_the_death_of_the_worker_that_it_never_reached() {
    let (site, app) = application().await;
    let id = app.enqueue(&Act::AwaitFlag("never".into()), "").await;
    let mut first = site.start("drill-worker");
    site.journal.until(Mark::Started, 1).await;
    first.kill();
    site.fedctl(&format!("cancel {id}")).await.exits(0);
    app.database.lapse_leases().await;
    let _second = site.start("drill-worker");
    app.until_state(id, "cancelled").await;
    let next = run_one_more(&app).await;
    assert_eq!(started(&site), [id, next]);
}

#[tokio::test]
async fn a_success_that_came_first_stands_and_cancel_says_so() {
    let (site, app) = application().await;
    let _worker = site.start("drill-worker");
    let done = run_one_more(&app).await;
    let timed = app.enqueue(&Act::Succeed, ", run_at => now() + interval '1 h'").await;
    let unknown = uuid::Uuid::now_v7();
    let lines =
        site.fedctl(&format!("cancel {done} {unknown} {timed} --json")).await.exits(1).lines();
    let states: Vec<_> = lines.iter().map(|line| line["state"].as_str()).collect();
    assert_eq!(states, [Some("done"), None, Some("cancelled")]);
    assert_eq!(app.status(done).await["state"], "done");
    site.fedctl(&format!("cancel {timed}")).await.exits(0);
}
