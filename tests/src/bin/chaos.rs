//! The chaos run. See `docs/reference/guarantees.md`.

use std::process::ExitCode;

use clap::Parser;
use federation_tests::chaos::{Fault, Plan, Workload, run};

/// Hands in jobs while workers, connections, the broker and Postgres fail, then audits them by id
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
    /// Run only plain jobs, with no database
    #[arg(long)]
    plain: bool,
    /// Inject only these kinds of fault, to provoke a rare violation
    #[arg(long, value_name = "FAULTS", value_delimiter = ',', conflicts_with = "plain")]
    only: Vec<Fault>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { seed, jobs, cluster, plain, only } = Cli::parse();
    let (jobs, nodes) = (jobs as usize, if cluster { 3 } else { 1 });
    let workload = if plain { Workload::Plain } else { Workload::Everything };
    let audit = run(Plan { seed, jobs, nodes, workload, only }).await;
    println!("seed {seed}: {audit}");
    if audit.passes() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
