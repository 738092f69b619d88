//! Batches and tenants that share a queue, with default settings.

use std::time::Duration;

use federation_sdk::Batch;
use federation_tests::{Database, QUEUE, until};
use sqlx::AssertSqlSafe;
use tokio::time::sleep;

use crate::{
    ledger::{finishing_rate, servers},
    measure::{Results, filler, interleaved},
};

/// Jobs of 50 ms on 8 slots.
const WORKER: &str = "bench-worker 50 8";

async fn figure(database: &Database, select: &str) -> Option<f64> {
    sqlx::query_scalar(AssertSqlSafe(format!("SELECT ({select})::float8")))
        .fetch_one(&mut database.connect().await)
        .await
        .unwrap()
}

/// Enqueues `jobs`, whose partition is an expression of their number `n`.
async fn enqueue(database: &Database, jobs: u32, partition: &str) {
    let enqueue = format!(
        "federation.enqueue('{QUEUE}', to_jsonb(repeat('x', 370)), partition => {partition})"
    );
    database
        .execute(&format!("SELECT count({enqueue}) FROM generate_series(1, {jobs}) AS n"))
        .await;
}

async fn small_behind_large(rounds: u8) {
    let ((site, database, _server), mut results) = (servers().await, Results::default());
    let (_worker, batch) =
        (site.start(WORKER), |name: &str| Batch::new(&site.config(), name).unwrap());
    for name in ["alone", "behind a million"] {
        if name != "alone" {
            batch("large").submit((0..1_000_000).map(|_| filler())).await.unwrap();
        }
        for round in 0..rounds {
            sleep(Duration::from_secs(3)).await;
            let small = batch(&format!("{name} {round}"));
            small.submit(vec![filler(); 100]).await.unwrap();
            small.wait(|_| {}).await.unwrap();
            let time = format!(
                "SELECT 1000 * date_part('epoch', (SELECT max(finished_at) FROM federation.jobs WHERE batch_id = b.id) - created_at)
                 FROM federation.batches b WHERE name = '{name} {round}'"
            );
            results.add(name, figure(&database, &time).await.unwrap());
        }
    }
    results.print("Milliseconds for a batch of 100, of 50 ms each on 8 slots", "behind a million");

    let heavy = batch("heavy").with_weight(3.try_into().unwrap());
    heavy.submit(vec![filler(); 10_000]).await.unwrap();
    sleep(Duration::from_secs(12)).await;
    let share = "SELECT avg((name = 'heavy')::int) FROM federation.jobs JOIN federation.batches b ON b.id = batch_id
                 WHERE finished_at > now() - interval '10 s'";
    println!(
        "  A weight of 3 beside one of 1 gets {:.1}% of the runs",
        100.0 * figure(&database, share).await.unwrap()
    );
}

async fn tenants() {
    let (site, database, _server) = servers().await;
    enqueue(&database, 100_000, "'large'").await;
    let _worker = site.start(WORKER);
    sleep(Duration::from_secs(3)).await;
    enqueue(&database, 1000, "'tenant ' || n").await;
    let span = "SELECT CASE WHEN every(finished_at IS NOT NULL) THEN date_part('epoch', max(finished_at) - min(created_at)) END
                FROM federation.jobs JOIN federation.job_bodies USING (batch_id, id) WHERE seq > (SELECT max(seq) - 2000 FROM federation.jobs) AND partition <> 'large'";
    sleep(Duration::from_secs(6)).await;
    until("they are done", async || figure(&database, span).await.is_some()).await;
    println!(
        "  1,000 tenants' jobs behind one's 100,000 take {:.1} s, of which 6.25 s is their work",
        figure(&database, span).await.unwrap()
    );
}

pub async fn run(rounds: u8) {
    small_behind_large(rounds).await;
    tenants().await;
    let mut results = Results::default();
    for partitions in interleaved(rounds, &[10, 1000, 10_000]) {
        let (site, database, _server) = servers().await;
        enqueue(&database, 30_000, &format!("(n % {partitions})::text")).await;
        let _worker = site.start("bench-worker 0 16");
        results.add(
            &format!("{partitions} partitions"),
            finishing_rate(&database, "federation.jobs", "finished_at").await,
        );
    }
    results.print("Tracked jobs a second, no-op handler, 16 at a time", "10000 partitions");
}
