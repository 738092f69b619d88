//! The chaos run. See `docs/guarantees.md`.

use std::process::ExitCode;

use clap::Parser;
use federation_tests::chaos::{Plan, run};

/// Publishes jobs while workers, connections and the broker fail, then audits them by id
#[derive(Parser)]
struct Cli {
    /// Decides each job's behaviour and the order of the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many jobs
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1000..))]
    jobs: u32,
    /// Run three nodes, and kill the queue's leader
    #[arg(long)]
    cluster: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { seed, jobs, cluster } = Cli::parse();
    let audit = run(Plan { seed, jobs: jobs as usize, nodes: if cluster { 3 } else { 1 } }).await;
    println!("seed {seed}: {audit}");
    if audit.passes() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
