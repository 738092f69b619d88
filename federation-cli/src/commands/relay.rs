//! `fedctl relay`: the ledger's upkeep, for queues that have no worker with a database.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::{Config, QueueName, StopSignals, Telemetry};

use crate::{
    ops::{self, ledger::Relaying},
    output::tell,
};

/// Send the ledger's jobs and fire schedules, for queues that have no worker with a database
///
/// A worker with a database does this for its own queues, so a relay is for a fleet that is
/// scaled to zero. It runs until it is stopped, and several may run at once.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fedctl relay\n  fedctl relay orders.ship --hand-off")]
pub struct Relay {
    /// The work queues [default: all that have tracked jobs or schedules]
    #[arg(value_name = "QUEUE")]
    queues: Vec<QueueName>,
    /// Publish tracked jobs as plain ones, for consumers that have no database. They end as `sent`
    #[arg(long, requires = "queues")]
    hand_off: bool,
}

impl Relay {
    pub async fn run(self) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let (config, mut signals) = (Config::from_env()?, StopSignals::listen()?);
        let relaying = if self.hand_off { Relaying::HandOff } else { Relaying::Tickets };
        tell("Relaying. Ctrl-C stops.");
        tokio::select! {
            Err(error) = ops::ledger::relay(&config, self.queues, relaying) => Err(error.into()),
            () = signals.next() => Ok(ExitCode::SUCCESS),
        }
    }
}
