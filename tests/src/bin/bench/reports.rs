//! What a fleet's reports and upkeep cost Postgres.

use std::time::{Duration, Instant};

use federation_tests::{Act, Database, Mark, Queues};
use sqlx::PgConnection;

use crate::measure::site;

const PROCESSES: usize = 200;
const PERIOD: Duration = Duration::from_secs(30);

/// Running totals: CPU seconds, transactions, bytes of WAL, and all and HOT updates of reports.
async fn totals(connection: &mut PgConnection) -> [f64; 5] {
    let figures = sqlx::query_as(
        "SELECT array(SELECT pid FROM pg_stat_activity),
                (SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()),
                (pg_current_wal_insert_lsn() - '0/0')::bigint, n_tup_upd, n_tup_hot_upd
         FROM pg_stat_user_tables WHERE relid = 'federation.workers'::regclass",
    );
    let (processes, transactions, wal, updates, hot): (Vec<i32>, i64, i64, i64, i64) =
        figures.fetch_one(connection).await.unwrap();
    let nanoseconds = |pid: &i32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?;
        stat.split(' ').next()?.parse::<f64>().ok()
    };
    let cpu = processes.iter().filter_map(nanoseconds).sum::<f64>() / 1e9;
    [cpu, transactions as f64, wal as f64, updates as f64, hot as f64]
}

pub async fn load() {
    println!("\nPostgres under {PROCESSES} processes that each run a long job");
    let server = federation_sdk::testing::TestDatabase::start().unwrap();
    let site = site(Queues::Quorum).await.with("FEDERATION_DATABASE_URL", &server.url());
    site.publish_all(vec![Act::Sleep(3_000_000); PROCESSES]).await;
    let mut workers = Vec::new();
    while workers.len() < PROCESSES {
        workers.extend([(); 20].map(|()| site.start("drill-worker")));
        site.journal.until(Mark::Started, workers.len()).await;
    }
    site.until_workers(&["working"; PROCESSES]).await;
    // New connections must plan their statements a few times before they keep the plans.
    tokio::time::sleep(Duration::from_secs(15)).await;

    let mut connection = Database::on(&server).connect().await;
    let (before, began) = (totals(&mut connection).await, Instant::now());
    tokio::time::sleep(PERIOD).await;
    let (after, seconds) = (totals(&mut connection).await, began.elapsed().as_secs_f64());
    let [cpu, statements, wal, updates, hot] =
        std::array::from_fn(|at| (after[at] - before[at]) / seconds);
    let sizes = sqlx::query_as(
        "SELECT count(*) - 1, pg_total_relation_size('federation.workers')
         FROM pg_stat_activity WHERE backend_type = 'client backend'",
    );
    let (connections, bytes): (i64, i64) = sizes.fetch_one(&mut connection).await.unwrap();
    println!("  CPU seconds a second    {cpu:8.3}");
    println!("  statements a second     {statements:8.0}");
    println!("  reports a second        {updates:8.0}, {:.1}% HOT", 100.0 * hot / updates);
    println!("  WAL, kB a second        {:8.1}", wal / 1000.0);
    println!("  connections             {connections:8}");
    println!("  the reports' table, kB  {:8}", bytes / 1000);
    let began = Instant::now();
    site.workers().await;
    println!("  fedctl workers, seconds {:8.2}", began.elapsed().as_secs_f64());
}
