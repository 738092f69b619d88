//! The benchmark. `scripts/bench` runs it, and `docs/reference/performance.md` explains it.
#![allow(clippy::unwrap_used)]

mod apps;
mod consume;
mod dashboard;
mod documents;
mod host;
mod large;
mod ledger;
mod limits;
mod measure;
mod pages;
mod pipelines;
mod publish;
mod reports;
mod reruns;
mod steering;
mod steps;
mod tracked;
mod turns;

use std::{panic::AssertUnwindSafe, time::Instant};

use clap::{Parser, ValueEnum};
use federation_tests::Broker;
use futures_util::FutureExt;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    /// Jobs a second, against the peers
    Consume,
    /// The same with 16 jobs at a time
    Concurrent,
    /// Confirmed publishes a second, against the peers
    Publish,
    /// A worker's memory and idle CPU
    Footprint,
    /// From 1 to 16 replicas
    Replicas,
    /// Many slots in one process: their pace and their memory
    Slots,
    /// The ledger's cost, with 10,000 and 1,000,000 rows
    Ledger,
    /// Plain, batch and tracked jobs a second on 16 slots, and River's
    LedgerPace,
    /// Submitting a million rows, against Postgres's COPY
    Submit,
    /// From enqueue to start, against River
    River,
    /// A step's cost in short and long jobs, and steps a second against DBOS
    Steps,
    /// A batch's pace beside 100,000 jobs that wait for a signal
    Waiters,
    /// 200 slots under a provider's quota that is set, while workers are killed
    Quotas,
    /// The same with no limit set, while the provider's capacity halves and doubles
    Throttling,
    /// 200 slots under a budget, and how full micro-batches are
    Budget,
    /// Batches and tenants that share a queue
    Turns,
    /// The Python and Node packages, against Celery, Dramatiq and DBOS
    Apps,
    /// A document pipeline with and without kills, against DBOS
    Documents,
    /// The bill of a rerun, and the time to start and compare one of 100,000 and 1,000,000
    Reruns,
    /// pgbench with an enqueue in each transaction, against a plain insert
    Enqueue,
    /// A batch's pace while an application's transaction stays open
    LongTransaction,
    /// A child's cost in a join of 100 and of 100,000
    Joins,
    /// Cancelling a batch of a million beside another
    Cancel,
    /// 5,000 joins under faults
    JoinOrdeal,
    /// fedctl with 10,000 and 100,000 jobs
    Operator,
    /// A batch of 50,000 under faults
    Ordeal,
    /// Tracked jobs: enqueue to start and lookups, with no rows kept and with 1,000,000
    Tracked,
    /// 10,000 transactions and a schedule under faults, and 100 racing enqueues
    TrackedOrdeal,
    /// Postgres's load under 200 reporting processes
    Reports,
    /// A pause and an outage with 50 processes
    Steering,
    /// The dashboard with a batch of a million, 100,000 dead jobs and 200 workers
    Dashboard,
    /// Its pages with a million jobs of five steps each, and the workers' pace beside them
    Pages,
}

/// Measures Federation and its peers on one private broker
#[derive(Parser)]
struct Cli {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// How often each interleaved measurement is repeated
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Divide the sizes of `dashboard` and `pages` by this, for a quick try
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=200))]
    shrink: u8,
}

async fn measure(part: Part, rounds: u8, shrink: u8) {
    match part {
        Part::Consume => consume::against_peers(rounds).await,
        Part::Concurrent => consume::concurrently(rounds).await,
        Part::Publish => publish::against_peers(rounds).await,
        Part::Footprint => consume::footprint().await,
        Part::Replicas => consume::replicas(rounds).await,
        Part::Slots => consume::slots(rounds).await,
        Part::Ledger => large::ledger(rounds).await,
        Part::LedgerPace => ledger::pace(rounds).await,
        Part::Submit => ledger::submit(rounds).await,
        Part::River => ledger::start_times(rounds).await,
        Part::Steps => steps::against_dbos(rounds).await,
        Part::Waiters => steps::waiters(rounds).await,
        Part::Quotas => limits::quotas().await,
        Part::Throttling => limits::throttling().await,
        Part::Budget => limits::budget_and_micro_batches().await,
        Part::Turns => turns::run(rounds).await,
        Part::Apps => apps::run(rounds).await,
        Part::Documents => documents::against_dbos(rounds).await,
        Part::Reruns => reruns::run().await,
        Part::Enqueue => host::enqueue(rounds).await,
        Part::LongTransaction => host::long_transaction().await,
        Part::Joins => pipelines::joins().await,
        Part::Cancel => pipelines::cancel().await,
        Part::JoinOrdeal => pipelines::ordeal().await,
        Part::Operator => large::operator().await,
        Part::Ordeal => large::ordeal().await,
        Part::Tracked => tracked::latency().await,
        Part::TrackedOrdeal => tracked::ordeal().await,
        Part::Reports => reports::load().await,
        Part::Steering => steering::run().await,
        Part::Pages => pages::run(shrink.into()).await,
        Part::Dashboard => dashboard::run(shrink.into()).await,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Cli { parts, rounds, shrink } = Cli::parse();
    println!("RabbitMQ {}", Broker::shared().ctl(&["version"]).trim());
    let mut failed = Vec::new();
    for &part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        let began = Instant::now();
        // The whole run is long, so a part that fails does not end it.
        if AssertUnwindSafe(measure(part, rounds, shrink)).catch_unwind().await.is_err() {
            failed.push(part);
        }
        println!("[{part:?} took {} s]", began.elapsed().as_secs());
    }
    assert!(failed.is_empty(), "these parts failed: {failed:?}");
}
