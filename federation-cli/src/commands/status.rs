//! `fedctl status`: prints each queue's counts and rate.

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::Result;
use federation_sdk::{Config, QueueName};

use super::definitions::DefinitionsFile;
use crate::{
    ops::status::{Fleet, Monitor},
    output::{self, Form, tell},
    text::{self, known},
};

const REFRESH: Duration = Duration::from_secs(2);

/// Show the fleet at a glance
///
/// Ready jobs and workers are counted live. Running jobs and rates come from
/// the management API, which lags by up to 10 s. Without that API they are
/// unknown, and the queues are those of the definitions.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl status --watch")]
pub struct Status {
    /// Only these work queues
    queues: Vec<QueueName>,
    /// Refresh every 2 s
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    definitions: DefinitionsFile,
}

impl Status {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let mut monitor = Monitor::connect(&Config::from_env()?).await?;
        loop {
            let fleet = monitor.read(&self.queues, self.definitions.file.as_deref()).await;
            if self.watch && form == Form::Text && std::io::stdout().is_terminal() {
                print!("\x1b[H\x1b[2J");
            }
            match fleet {
                Ok(fleet) => {
                    form.print(&fleet, tables(&fleet))?;
                    if let Some(error) = &fleet.management_error {
                        tell(format!(
                            "Some figures are unknown, and only the definitions' queues are shown: {error}"
                        ));
                    }
                }
                Err(error) if self.watch => {
                    output::tell_error(&error);
                    monitor.reconnect().await;
                }
                Err(error) => return Err(error),
            }
            if !self.watch || output::is_closed() {
                return Ok(ExitCode::SUCCESS);
            }
            tokio::time::sleep(REFRESH).await;
        }
    }
}

fn tables(fleet: &Fleet) -> String {
    let queues = fleet.queues.iter().map(|row| {
        let drain = match (row.ready, row.workers) {
            (Some(0), _) => "-".to_owned(),
            (_, Some(0)) => "no worker".to_owned(),
            _ => known(row.drain_seconds.map(|seconds| text::span(Duration::from_secs(seconds)))),
        };
        let rate = known(row.rate.map(text::rate));
        [
            row.queue.to_string(),
            known(row.ready),
            known(row.running),
            known(row.workers),
            rate,
            drain,
        ]
    });
    let domains = fleet
        .domains
        .iter()
        .map(|row| [row.domain.to_string(), known(row.waiting), known(row.dead)]);
    format!(
        "{}\n\n{}",
        output::table(["QUEUE", "READY", "RUNNING", "WORKERS", "RATE", "DRAINS IN"], queues),
        output::table(["DOMAIN", "WAITING", "DEAD"], domains),
    )
}
