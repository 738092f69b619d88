//! The ledger's pace, beside plain jobs, River and Postgres's own `COPY`.

use std::time::{Duration, Instant};

use federation_sdk::{Batch, testing::TestDatabase};
use federation_tests::{Database, QUEUE, Queues, Site, until};
use sqlx::AssertSqlSafe;

use crate::{
    large::rows,
    measure::{Results, clear, drain_rate, fill, filler, interleaved, rust_peer, site},
};

const SLOTS: &str = "16";
const JOBS: usize = 15_000;
const SUBMITTED: usize = 1_000_000;
const STARTS: usize = 21;

#[derive(Debug, Clone, Copy)]
enum Jobs {
    Plain,
    Batch,
    Tracked,
    River,
}

/// A new server for each measurement, so that none cleans up after another.
pub async fn servers() -> (Site, Database, TestDatabase) {
    let server = TestDatabase::start().unwrap();
    let site = site(Queues::Quorum).await.with("FEDERATION_DATABASE_URL", &server.url());
    site.fedctl("migrate").await.exits(0);
    (site, Database::on(&server), server)
}

/// Waits until each row of `table` has its `finished` time. Returns how many got it a
/// second, without the first and the last tenth.
pub async fn finishing_rate(database: &Database, table: &str, finished: &str) -> f64 {
    let mut connection = database.connect().await;
    let pending = format!("SELECT FROM {table} WHERE {finished} IS NULL LIMIT 1");
    let mut is_pending = async || {
        let row = sqlx::query(AssertSqlSafe(&*pending)).fetch_optional(&mut connection).await;
        row.unwrap().is_some()
    };
    until("all have finished", async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        !is_pending().await
    })
    .await;
    let at = |share| format!("percentile_disc({share}) WITHIN GROUP (ORDER BY {finished})");
    let (from, to) = (at(0.1), at(0.9));
    let rate = format!("SELECT 0.8 * count(*) / date_part('epoch', {to} - {from}) FROM {table}");
    sqlx::query_scalar(AssertSqlSafe(rate)).fetch_one(&mut connection).await.unwrap()
}

fn enqueue(jobs: usize) -> String {
    let payload = "to_jsonb(repeat('x', 370))";
    format!(
        "SELECT count(federation.enqueue('{QUEUE}', {payload})) FROM generate_series(1, {jobs})"
    )
}

impl Jobs {
    async fn rate(self) -> f64 {
        let (site, database, _server) = servers().await;
        let work = |site: &Site| site.start(&format!("bench-worker 0 {SLOTS}"));
        let ledger_rate = async || {
            let _worker = work(&site);
            finishing_rate(&database, "federation.jobs", "finished_at").await
        };
        let rate = match self {
            Self::Plain => {
                fill(&site, 2 * JOBS).await;
                let _worker = work(&site.with("FEDERATION_DATABASE_URL", ""));
                drain_rate(&site, 2 * JOBS).await
            }
            Self::Batch => {
                let batch = Batch::new(&site.config(), "b").unwrap();
                batch.submit(vec![filler(); JOBS]).await.unwrap();
                drop(batch);
                ledger_rate().await
            }
            Self::Tracked => {
                database.execute(&format!("{}; ANALYZE", enqueue(JOBS))).await;
                ledger_rate().await
            }
            Self::River => {
                rust_peer(&site, "river", &["insert", &JOBS.to_string()]).ended().await.exits(0);
                database.execute("ANALYZE").await;
                let _worker = rust_peer(&site, "river", &["work", SLOTS]);
                finishing_rate(&database, "river_job", "finalized_at").await
            }
        };
        clear(&site).await;
        site.delete("vhosts/{}").await;
        rate
    }
}

pub async fn pace(rounds: u8) {
    let mut results = Results::default();
    for jobs in interleaved(rounds, &[Jobs::Batch, Jobs::Plain, Jobs::Tracked, Jobs::River]) {
        results.add(&format!("{jobs:?}"), jobs.rate().await);
    }
    results.print("Jobs a second, no-op handler, 16 at a time, quorum queue", "Batch");
}

/// Microseconds from the start of an enqueue to the start of the handler, in an idle worker.
/// Both sides enqueue from the process that works.
pub async fn start_times(rounds: u8) {
    let ((site, _, _server), mut results) = (servers().await, Results::default());
    let starts = STARTS.to_string();
    for jobs in interleaved(rounds, &[Jobs::Tracked, Jobs::River]) {
        let process = match jobs {
            Jobs::River => rust_peer(&site, "river", &["starts", SLOTS, &starts]),
            _ => site.start(&format!("bench-starts {SLOTS} {starts}")),
        };
        // The first time includes the worker's own start.
        for micros in process.ended().await.exits(0).stdout.lines().skip(1) {
            results.add(&format!("{jobs:?}"), micros.parse().unwrap());
        }
    }
    results.print("Microseconds from enqueue to start", "Tracked");
}

/// Each round submits, dumps the rows that this made, and loads them into a new ledger.
pub async fn submit(rounds: u8) {
    const TABLES: [&str; 2] = ["federation.job_bodies", "federation.jobs"];
    let mut results = Results::default();
    let mut timed = async |name: &str, work: &mut (dyn Future<Output = ()> + Unpin)| {
        let began = Instant::now();
        work.await;
        results.add(name, began.elapsed().as_secs_f64() * 1e3);
    };
    for _ in 0..rounds {
        let (site, database, server) = servers().await;
        site.write("rows.csv", rows(SUBMITTED));
        let submitting = async {
            site.fedctl(&format!("batch submit b {QUEUE} rows.csv")).await.exits(0);
        };
        timed("batch submit", &mut Box::pin(submitting)).await;

        // The server may run as another user, who must be able to write here.
        let folder = tempfile::TempDir::new().unwrap();
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o777))
            .unwrap();
        let copy = |direction| {
            let file = |table| folder.path().join(table).display().to_string();
            TABLES
                .map(|it| format!("COPY {it} {direction} '{}' (FORMAT binary)", file(it)))
                .join(";")
        };
        database.execute(&copy("TO")).await;
        drop(server);
        let (_, database, _server) = servers().await;
        timed("COPY into the ledger", &mut Box::pin(database.execute(&copy("FROM")))).await;

        let file = folder.path().join("rows.csv");
        std::fs::write(&file, rows(SUBMITTED)).unwrap();
        let bare = format!(
            "CREATE TABLE bare (path text, language text); COPY bare FROM '{}' (FORMAT csv, HEADER)",
            file.display()
        );
        timed("COPY of the file, no index", &mut Box::pin(database.execute(&bare))).await;
    }
    results.print("Milliseconds for 1,000,000 rows", "batch submit");
}
