//! One prober for the fleet, and what must not hold a healthy one.

use std::time::Instant;

use federation_sdk::Worker;
use federation_tests::*;
use tempfile::TempDir;

use super::{status, until_found};
use crate::site_with_ledger;

fn call() -> Act {
    Act::UnavailableUntilFlag("up".into())
}

/// The outage's witnesses and failed probes, if there is one.
async fn outage(database: &Database) -> Option<(i16, i32)> {
    let row = sqlx::query_as("SELECT witnesses, failed_probes FROM federation.outages");
    row.fetch_optional(&mut database.connect().await).await.unwrap()
}

/// Starts two processes of three slots, and returns once they hold the whole fleet.
async fn holding_fleet(site: &Site, database: &Database, job: Act) -> Vec<Process> {
    let workers = vec![site.start("drill-worker 1 3"), site.start("drill-worker 3")];
    site.until_workers(&["idle"; 2]).await;
    site.publish_all(vec![job; 30]).await;
    until("the fleet holds", async || matches!(outage(database).await, Some((2, _)))).await;
    site.until_workers(&["holding"; 2]).await;
    workers
}

#[tokio::test]
async fn the_fleet_shares_one_prober_and_a_new_worker_joins_the_hold() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let _workers = holding_fleet(&site, &database, call()).await;
    let (began, first_wave) = (Instant::now(), site.journal.count(Mark::Started));
    let later = site.start("drill-worker 1 20");
    later.until_logged("other workers found a dependency down").await;
    site.until_workers(&["holding"; 3]).await;
    assert_eq!(status(&site).await["condition"]["cause"], "up");
    until_found(&site, &["problem holding"]).await;
    site.journal.until(Mark::Started, first_wave + 1).await;
    // Probes are at least a second apart, however slow the machine is.
    let probes = site.journal.count(Mark::Started) - first_wave;
    assert!(probes as u64 <= 2 + began.elapsed().as_secs(), "{probes} probes");

    site.journal.raise("up");
    site.journal.until(Mark::Done, 30).await;
    site.until_workers(&["idle"; 3]).await;
    until("every slot consumes", async || site.count(QUEUE).await == (0, 26)).await;
    assert!(site.journal.lines(Mark::Started).iter().all(|run| run.attempt == 1));
    assert_eq!(outage(&database).await, None);
}

#[tokio::test]
async fn a_prober_that_is_killed_is_replaced() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let job = Act::All(vec![call(), Act::AwaitFlag("go".into())]);
    let mut workers = holding_fleet(&site, &database, job).await;
    site.journal.raise("up");
    let mut prober = String::new();
    until("a probe is running", async || {
        let busy = site.workers().await.into_iter().find(|it| it["jobs"][0].is_object());
        prober = busy.map(|it| it["name"].as_str().unwrap().to_owned()).unwrap_or_default();
        !prober.is_empty() && site.journal.count(Mark::Done) == 0
    })
    .await;
    workers.retain(|worker| !prober.ends_with(&format!(":{}", worker.id())));
    assert_eq!(workers.len(), 1);
    site.journal.raise("go");
    site.journal.until(Mark::Done, 30).await;
}

#[tokio::test]
async fn a_probe_that_runs_long_without_failing_resumes_the_fleet() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let job = Act::All(vec![call(), Act::AwaitFlag("never".into())]);
    let _workers = holding_fleet(&site, &database, job).await;
    site.journal.raise("up");
    site.until_workers(&["working"; 2]).await;
    site.until_ready(QUEUE, 30 - 6).await;
    assert_eq!((site.journal.count(Mark::Done), outage(&database).await), (0, None));
}

#[tokio::test]
async fn a_prober_that_finds_the_queue_empty_ends_the_hold() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    let _workers = holding_fleet(&site, &database, call()).await;
    until("the hold has ended", async || {
        site.delete("queues/{}/drill.jobs/contents").await;
        outage(&database).await.is_none() && site.count(QUEUE).await == (0, 6)
    })
    .await;
}

#[tokio::test]
async fn a_worker_with_a_broken_route_holds_alone() {
    let (site, database) = site_with_ledger(&[QUEUE]).await;
    site.journal.raise("up");
    // The flag is never raised in this worker's folder.
    let elsewhere = TempDir::new().unwrap();
    let broken = Process::start(site.command("drill-worker 1 4").current_dir(&elsewhere));
    site.publish_all(vec![Act::All(vec![call(), Act::Sleep(100)]); 100]).await;
    until("it has probed", async || {
        broken.log().contains("holding") && matches!(outage(&database).await, Some((1, 1..)))
    })
    .await;
    let healthy = Running::start(Worker::new(site.config(), site.drill()).with_slots(2));
    healthy.until(Seen::Done, 100).await;
    assert_eq!(healthy.count(Seen::Holding), 0);
}

#[tokio::test]
async fn a_job_that_always_says_unavailable_waits_by_itself() {
    let (with_database, _database) = site_with_ledger(&[QUEUE]).await;
    let check = async |site: Site| {
        let worker = Running::start(Worker::new(site.config(), site.drill()).with_slots(3));
        let stuck = site.publish(call()).await;
        worker.until(Seen::Outcome("unavailable"), 3).await;
        site.publish_all(vec![Act::Succeed; 20]).await;
        worker.until(Seen::Done, 20).await;
        worker.until(Seen::Outcome("unavailable"), 4).await;
        assert_eq!(worker.count(Seen::Holding), 1);
        // Each wait is as long as the job has been failing.
        let runs = site.journal.lines(Mark::Started);
        let runs: Vec<_> = runs.iter().filter(|run| run.id == stuck).collect();
        assert!(runs[3].at.duration_since(runs[2].at).unwrap().as_millis() >= 1500);
        assert!(runs.iter().all(|run| run.attempt == 1));
    };
    tokio::join!(check(with_database), check(Site::new().await));
}

#[tokio::test]
async fn with_no_database_the_workers_of_one_process_share_a_prober() {
    let site = Site::new().await;
    site.publish_all(vec![call(); 30]).await;
    let workers: Vec<_> = (0..8).map(|_| site.work(site.drill())).collect();
    let sum = |kind| workers.iter().map(|worker| worker.count(kind)).sum::<usize>();
    until("three holds have begun", async || sum(Seen::Holding) >= 3).await;
    let runs = site.journal.count(Mark::Started);
    assert!(runs <= 8 + sum(Seen::Holding), "{runs} runs");
    site.journal.raise("up");
    until("all are done", async || sum(Seen::Done) == 30).await;
}
