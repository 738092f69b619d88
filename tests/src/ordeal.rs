//! A batch that suffers every fault at once. The tests run a small one, and
//! the benchmark a large one.

use std::{collections::HashSet, time::Duration};

use federation_sdk::{Batch, ErrorKind, testing::TestDatabase};

use crate::{Mark, QUEUE, Site, until, until_within};

const PATIENCE: Duration = Duration::from_secs(900);

/// Kills the submitter and workers, restarts Postgres and purges the queue.
/// Panics unless every job ends done. Returns how many runs were doubled.
pub async fn batch_survives(site: &Site, jobs: usize) -> usize {
    let mut database = TestDatabase::start().unwrap();
    let site = site.with("FEDERATION_DATABASE_URL", &database.url()).with("RUST_LOG", "warn");
    let batch = Batch::new(&site.config(), "ordeal").unwrap();
    site.write("jobs.jsonl", "\"succeed\"\n".repeat(jobs));
    let submit = format!("batch submit ordeal {QUEUE} jobs.jsonl --json");

    // The submitter is killed twice: in its transaction, where a lock stalls it, and
    // after its commit.
    site.fedctl("batch list").await.exits(0);
    let pool = sqlx::PgPool::connect(&database.url()).await.unwrap();
    let mut lock = pool.begin().await.unwrap();
    sqlx::query("LOCK federation.job_bodies").execute(&mut *lock).await.unwrap();
    let mut submitter = site.start(&format!("fedctl {submit}"));
    let waiting = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)";
    until("the submitter is recording", async || {
        sqlx::query_scalar(waiting).fetch_one(&pool).await.unwrap()
    })
    .await;
    submitter.kill();
    lock.rollback().await.unwrap();
    assert_eq!(batch.status().await.unwrap_err().kind(), ErrorKind::NotFound);
    let mut submitter = site.start(&format!("fedctl {submit}"));
    until("the batch is recorded", async || batch.status().await.is_ok()).await;
    submitter.kill();
    assert_eq!(site.fedctl(&submit).await.exits(0).json()["added"], 0);

    let mut workers = [(); 4].map(|()| site.start("drill-worker"));
    for tenth in 1..=6 {
        let has_come = async || site.journal.count(Mark::Done) >= jobs * tenth / 10;
        until_within(PATIENCE, "the batch gets on", has_come).await;
        if tenth == 3 {
            database.restart().unwrap();
        } else {
            workers[tenth % 4] = site.start("drill-worker");
        }
    }
    workers.iter_mut().for_each(|worker| worker.kill());
    site.delete(&format!("queues/{{}}/{QUEUE}/contents")).await;
    let finished = site.fedctl("batch finish ordeal --json").await.exits(0).json();
    assert!(finished["republished"].as_u64() > Some(0), "{finished}");
    let _workers = [(); 4].map(|()| site.start("drill-worker"));
    until_within(PATIENCE, "nothing is pending", async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        batch.status().await.unwrap().pending == 0
    })
    .await;

    let status = site.fedctl("batch wait ordeal --json").await.exits(0).json();
    let (runs, done) = (site.journal.lines(Mark::Started), site.journal.lines(Mark::Done));
    let distinct: HashSet<_> = done.iter().map(|line| line.id).collect();
    assert_eq!(
        (status["total"].as_u64(), status["done"].as_u64(), distinct.len()),
        (Some(jobs as u64), Some(jobs as u64), jobs)
    );
    assert!(runs.iter().all(|run| run.attempt == 1));
    done.len() - jobs
}
