//! What joins cost at large sizes, and how quickly a large batch stops.

use std::time::{Duration, Instant};

use federation_sdk::{Batch, testing::TestDatabase};
use federation_tests::{
    Broker, Queues, Site,
    pipeline::{self, Document},
    until, until_within,
};
use sqlx::PgPool;

use crate::measure::{Results, site};

const PATIENCE: Duration = Duration::from_secs(600);

async fn scalar(pool: &PgPool, sql: &'static str) -> f64 {
    sqlx::query_scalar(sql).fetch_one(pool).await.unwrap()
}

/// Microseconds a child, from the submit to the end of the last join.
async fn child_time(joins: u32, pages: u32) -> f64 {
    let database = TestDatabase::start().unwrap();
    let site = Site::on(Broker::shared(), Queues::Quorum, &pipeline::QUEUES).await;
    let site = site.with("FEDERATION_DATABASE_URL", &database.url()).with("RUST_LOG", "warn");
    let (batch, _worker) =
        (Batch::new(&site.config(), "b").unwrap(), site.start("pipeline-worker"));
    let (pool, began) = (PgPool::connect(&database.url()).await.unwrap(), Instant::now());
    let documents = (0..joins).map(|number| Document { number, pages, runs_twice: false });
    batch.submit(documents).await.unwrap();
    // A status would scan the batch, and disturb the run.
    let is_busy = "SELECT count(*)::float8 FROM (SELECT FROM federation.jobs WHERE state = 'queued' LIMIT 1) AS any_job";
    until_within(PATIENCE, "the joins end", async || {
        scalar(&pool, is_busy).await == 0.0 && batch.status().await.unwrap().pending == 0
    })
    .await;
    let micros = began.elapsed().as_secs_f64() * 1e6 / f64::from(joins * pages);
    assert_eq!(batch.status().await.unwrap().records, u64::from(joins));
    micros
}

pub async fn joins() {
    let mut results = Results::default();
    results.add("200 joins of 100", child_time(200, 100).await);
    results.add("a join of 100,000", child_time(1, 100_000).await);
    results.print(
        "Microseconds a child, from the fan-out to the last step's end",
        "a join of 100,000",
    );
}

/// The jobs a second that batch `other` has ended over the next `span`.
async fn pace(pool: &PgPool, span: Duration) -> f64 {
    let done = "SELECT count(*)::float8 FROM federation.jobs
                WHERE state = 'done' AND batch_id = (SELECT id FROM federation.batches WHERE name = 'other')";
    let (before, began) = (scalar(pool, done).await, Instant::now());
    tokio::time::sleep(span).await;
    (scalar(pool, done).await - before) / began.elapsed().as_secs_f64()
}

/// Fills a batch of one job with copies of it. The part `ledger` measures a real submit.
const COPY_JOB: &str = "
    WITH copies AS MATERIALIZED (
        SELECT batch_id, md5(concat(batch_id, '/', n))::uuid AS id, id AS original, body
        FROM federation.job_bodies, generate_series(1, $2) AS n
        WHERE batch_id = (SELECT id FROM federation.batches WHERE name = $1)
    ), bodies AS (
        INSERT INTO federation.job_bodies (batch_id, id, body)
        SELECT batch_id, id, convert_to(replace(convert_from(body, 'UTF8'), original::text, id::text), 'UTF8') FROM copies
    )
    INSERT INTO federation.jobs (batch_id, id, queue, state) SELECT batch_id, id, 'drill.jobs', 'ready' FROM copies";

pub async fn cancel() {
    println!("\nCancelling a batch of 1,000,000 beside another on its queue");
    let database = TestDatabase::start().unwrap();
    let site = site(Queues::Quorum).await.with("FEDERATION_DATABASE_URL", &database.url());
    let pool = PgPool::connect(&database.url()).await.unwrap();
    site.write("job.jsonl", r#"{"sleep": 20}"#);
    for (name, jobs) in [("mistake", 1_000_000), ("other", 100_000)] {
        site.fedctl(&format!("batch submit {name} drill.jobs job.jsonl")).await.exits(0);
        sqlx::query(COPY_JOB).bind(name).bind(jobs - 1).execute(&pool).await.unwrap();
    }
    sqlx::raw_sql("VACUUM ANALYZE").execute(&pool).await.unwrap();
    let _worker = site.start("drill-worker 1 8");
    until("both run", async || pace(&pool, Duration::from_secs(1)).await > 0.0).await;
    let before = pace(&pool, Duration::from_secs(10)).await;

    let asked_at = scalar(&pool, "SELECT date_part('epoch', now())").await;
    let began = Instant::now();
    site.fedctl("batch cancel mistake --yes").await.exits(0);
    let returned = began.elapsed().as_secs_f64();
    let just_after = pace(&pool, Duration::from_secs(3)).await;
    let later = pace(&pool, Duration::from_secs(20)).await;
    let last_run = "SELECT date_part('epoch', max(finished_at)) FROM federation.jobs
                    WHERE runs > 0 AND batch_id = (SELECT id FROM federation.batches WHERE name = 'mistake')";
    println!("  its last run ended after {:.2} s", scalar(&pool, last_run).await - asked_at);
    println!("  the command returned after {returned:.2} s");
    println!(
        "  the other batch: {before:.0} jobs/s before, {just_after:.0} in the next 3 s, {later:.0} in the 20 s after"
    );
    let status = Batch::new(&site.config(), "mistake").unwrap().status().await.unwrap();
    assert_eq!((status.pending, status.done + status.cancelled), (0, 1_000_000));
}

pub async fn ordeal() {
    let began = Instant::now();
    let added = pipeline::joins_survive(5000).await;
    println!(
        "\n5,000 joins of 10 under faults: each released once, in {:.0?}, with {added} more runs",
        began.elapsed()
    );
}
