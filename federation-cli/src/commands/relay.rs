//! `fedctl relay`: the ledger's upkeep, for queues whose workers have no database.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::{Config, QueueName, StopSignals, Telemetry};

use crate::{ops, output::tell};

/// Send tracked jobs and fire schedules, for workers that have no database
///
/// A worker with a database does this for its own queues. It runs until it is
/// stopped, and several may run at once.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl relay orders.ship")]
pub struct Relay {
    /// The work queues [default: all that have tracked jobs or schedules]
    #[arg(value_name = "QUEUE")]
    queues: Vec<QueueName>,
}

impl Relay {
    pub async fn run(self) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let (config, mut signals) = (Config::from_env()?, StopSignals::listen()?);
        tell("Relaying. Ctrl-C stops.");
        tokio::select! {
            Err(error) = ops::ledger::relay(&config, self.queues) => Err(error.into()),
            () = signals.next() => Ok(ExitCode::SUCCESS),
        }
    }
}
