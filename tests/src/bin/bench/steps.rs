//! What a step costs, and what jobs that wait for a signal cost the others.

use std::time::{Duration, Instant};

use federation_sdk::Batch;
use federation_tests::{Act, Database, QUEUE, Site, until_within};

use crate::{
    ledger::{finishing_rate, servers},
    measure::{Results, clear, filler, interleaved, peer},
};

const STEPS: usize = 10_000;
const WAITERS: usize = 100_000;
const PASSING_JOBS: usize = 15_000;

#[derive(Debug, Clone, Copy)]
enum Contender {
    Federation,
    Dbos,
}

/// Steps a second, with the start and the end of each job.
async fn step_rate(contender: Contender, steps: usize, at_once: usize) -> f64 {
    let ((site, database, _server), jobs) = (servers().await, STEPS / steps);
    if let Contender::Dbos = contender {
        let arguments = [jobs, steps, at_once].map(|it| it.to_string());
        let ran =
            peer(&site, "dbos_peer.py", &arguments.each_ref().map(String::as_str)).ended().await;
        return ran.exits(0).stdout.trim().parse().unwrap();
    }
    let batch = Batch::new(&site.config(), "b").unwrap();
    batch.submit(vec![filler(); jobs]).await.unwrap();
    let _worker = site.start(&format!("bench-worker 0 {at_once} {steps}"));
    assert_eq!(batch.wait(|_| {}).await.unwrap().cost, STEPS as f64 / 1000.0);
    let rate = "SELECT count(*) / date_part('epoch', max(ended_at) - min(started_at)) FROM federation.job_costs";
    sqlx::query_scalar(rate).fetch_one(&mut database.connect().await).await.unwrap()
}

pub async fn against_dbos(rounds: u8) {
    for (steps, at_once) in [(10, 1), (1000, 1), (10, 16)] {
        let mut results = Results::default();
        for contender in interleaved(rounds, &[Contender::Federation, Contender::Dbos]) {
            results.add(&format!("{contender:?}"), step_rate(contender, steps, at_once).await);
        }
        results.print(
            &format!("Steps a second, {steps} in a job, {at_once} jobs at a time"),
            "Federation",
        );
    }
}

/// Leaves a batch whose jobs all wait for a signal.
async fn add_waiters(site: &Site, database: &Database) {
    let (batch, began) = (Batch::new(&site.config(), "waiting").unwrap(), Instant::now());
    batch.submit(vec![Act::wait_for("review"); WAITERS]).await.unwrap();
    let worker = site.start("drill-worker 1 32");
    until_within(Duration::from_secs(600), "all wait", async || {
        tokio::time::sleep(Duration::from_secs(2)).await;
        batch.status().await.unwrap().queues[0].awaiting_signal == WAITERS as u64
    })
    .await;
    worker.terminate();
    worker.ended().await.exits(0);
    database.execute("CHECKPOINT").await;
    println!(
        "\n{WAITERS} jobs began to wait in {:.0?}, and the queue holds {}",
        began.elapsed(),
        site.count(QUEUE).await.0
    );
}

pub async fn waiters(rounds: u8) {
    let (alone, beside, mut results) = (servers().await, servers().await, Results::default());
    add_waiters(&beside.0, &beside.1).await;
    let contenders = [("beside the waiters", &beside), ("alone", &alone)];
    for (number, (name, (site, database, _))) in interleaved(rounds, &contenders).enumerate() {
        let batch = Batch::new(&site.config(), &number.to_string()).unwrap();
        batch.submit(vec![filler(); PASSING_JOBS]).await.unwrap();
        let worker = site.start("bench-worker 0 16");
        let rows = format!(
            "(SELECT finished_at FROM federation.jobs WHERE batch_id = (SELECT id FROM federation.batches WHERE name = '{number}')) AS jobs"
        );
        results.add(name, finishing_rate(database, &rows, "finished_at").await);
        drop(worker);
        clear(site).await;
    }
    results.print("A batch's jobs a second, 16 at a time", "beside the waiters");
}
