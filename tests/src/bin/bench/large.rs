//! Whether costs stay in proportion at large sizes.

use std::time::{Duration, Instant};

use federation_sdk::{Batch, testing::TestDatabase};
use federation_tests::{QUEUE, Queues, Ran, Site, ordeal::batch_survives, until};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::json;

use crate::measure::{Results, clear, drain_rate, fill, site};

/// Runs `fedctl`, and prints its time and its peak memory.
async fn timed(site: &Site, what: &str, arguments: &str) -> Ran {
    let (began, mut peak) = (Instant::now(), 0);
    let mut fedctl = site.start(&format!("fedctl {arguments}"));
    while !fedctl.has_ended() {
        peak = peak.max(fedctl.figure("VmHWM"));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    println!(
        "  {what:44} {:6.2} s {:6.1} MiB",
        began.elapsed().as_secs_f64(),
        peak as f64 / 1024.0
    );
    fedctl.ended().await.exits(0)
}

pub fn rows(count: usize) -> String {
    (0..count).fold("path,language\n".to_owned(), |text, number| {
        text + &format!("/scans/{number}.pdf,eng\n")
    })
}

pub async fn operator() {
    println!("\nfedctl, quorum queues");
    for count in [10_000, 100_000] {
        let site = site(Queues::Quorum).await;
        site.write("rows.csv", rows(count));
        timed(&site, &format!("publish {count} CSV rows"), "publish drill.jobs rows.csv").await;
        clear(&site).await;
        let dead = |number: usize| {
            let cause = if number % 10 < 3 { "is encrypted" } else { "timed out after 3600s" };
            let mut headers = FieldTable::default();
            for (name, text) in [
                ("fed-reason", "rejected"),
                ("fed-queue", QUEUE),
                ("fed-error", &format!("/scans/{number}.pdf {cause}")),
            ] {
                headers.insert(name.into(), AMQPValue::LongString(text.into()));
            }
            let body = json!({"v": 1, "id": uuid::Uuid::now_v7(), "queue": QUEUE, "created_at": "2026-12-25T17:00:00Z", "payload": "x".repeat(370)});
            (
                body.to_string().into_bytes(),
                BasicProperties::default().with_delivery_mode(2).with_headers(headers),
            )
        };
        site.inject("drill.dlq", (0..count).map(dead)).await;
        let groups =
            timed(&site, &format!("dlq groups, {count} dead jobs"), "dlq groups drill --json")
                .await
                .lines();
        let replay = format!("replay-dlq drill --group {}", groups[1]["group"].as_str().unwrap());
        timed(&site, &format!("replay-dlq, a group of {}", groups[1]["count"]), &replay).await;
        assert_eq!(site.count(QUEUE).await.0 as usize, count * 3 / 10);
        assert_eq!(site.fedctl("dlq groups drill --json").await.lines(), groups[..1]);
        site.delete("vhosts/{}").await;
    }
}

/// Microseconds a job for one worker on a batch, over 1,200 jobs.
async fn job_time(site: &Site, pool: &sqlx::PgPool) -> f64 {
    // Counting the jobs themselves would disturb the run.
    let fed = "SELECT min(seq) FROM federation.jobs WHERE state = 'ready'";
    let done = async || sqlx::query_scalar::<_, i64>(fed).fetch_one(pool).await.unwrap();
    let (worker, before) = (site.start("bench-worker"), done().await);
    until("it runs", async || done().await > before + 50).await;
    let (began, first) = (Instant::now(), done().await);
    while done().await < first + 1200 {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let micros = began.elapsed().as_secs_f64() * 1e6 / (done().await - first) as f64;
    worker.terminate();
    worker.ended().await.exits(0);
    micros
}

pub async fn ledger(rounds: u8) {
    println!("\nThe ledger");
    let mut batches = Vec::new();
    for count in [10_000, 1_000_000] {
        let database = TestDatabase::start().unwrap();
        let site = site(Queues::Quorum).await.with("FEDERATION_DATABASE_URL", &database.url());
        site.write("rows.csv", rows(count));
        timed(&site, &format!("batch submit, {count} rows"), "batch submit b drill.jobs rows.csv")
            .await;
        // Half of the large batch is marked done, so that it has both done and held rows.
        let pool = sqlx::PgPool::connect(&database.url()).await.unwrap();
        let half = "UPDATE federation.jobs SET state = 'done', finished_at = now() WHERE state = 'ready' AND seq < $1";
        sqlx::query(half)
            .bind(if count > 10_000 { count as i64 / 2 } else { 0 })
            .execute(&pool)
            .await
            .unwrap();
        timed(&site, &format!("batch status, {count} rows"), "batch status b").await;
        sqlx::raw_sql("VACUUM ANALYZE").execute(&pool).await.unwrap();
        batches.push((format!("in a batch of {count}"), site, pool, database));
    }
    let (plain, mut results) = (site(Queues::Quorum).await, Results::default());
    for _ in 0..rounds.min(5) {
        fill(&plain, 3000).await;
        let worker = plain.start("bench-worker");
        results.add("no batch", 1e6 / drain_rate(&plain, 3000).await);
        drop(worker);
        clear(&plain).await;
        for (name, site, pool, _) in &batches {
            results.add(name, job_time(site, pool).await);
        }
    }
    results.print("Microseconds a job, one worker, quorum queue", "in a batch of 1000000");
    assert_eq!(
        Batch::new(&batches[1].1.config(), "b").unwrap().status().await.unwrap().total,
        1_000_000
    );
}

pub async fn ordeal() {
    let began = Instant::now();
    let doubled = batch_survives(&site(Queues::Quorum).await, 50_000).await;
    println!(
        "\nA batch of 50,000 under faults: all done in {:.0?}, {doubled} of them twice",
        began.elapsed()
    );
}
