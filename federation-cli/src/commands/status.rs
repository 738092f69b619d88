//! `fedctl status`: prints each queue's counts and rate.

use std::{
    io::IsTerminal,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use federation_sdk::{Config, QueueName};

use super::definitions::DefinitionsFile;
use crate::{
    ops::{
        batches,
        concerns::{Concern, Kind, Overview},
        conditions::Condition,
        headline,
        status::{Fleet, Monitor, QueueRow},
    },
    output::{self, Form, tell},
    text::{self, counted, known, plain},
};

const REFRESH: Duration = Duration::from_secs(2);

/// Show the fleet at a glance
///
/// It ends with what keeps pending work from moving. Ready jobs and workers
/// are counted live. Running jobs and rates come from
/// the management API, which lags by up to 10 s. Without that API they are
/// unknown, and the queues are those of the definitions. Held jobs, pauses and
/// outages come from the database, if there is one.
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
        let config = Config::from_env()?;
        let mut monitor = Monitor::connect(&config).await?;
        loop {
            let mut counting = Duration::ZERO;
            let reading = async {
                let fleet = monitor.read(&self.queues, self.definitions.file.as_deref()).await?;
                let began = Instant::now();
                let batches = batches::of_concern(&config, &fleet).await?;
                counting = began.elapsed();
                anyhow::Ok((batches, fleet))
            };
            let fleet = reading.await;
            if self.watch && form == Form::Text && std::io::stdout().is_terminal() {
                print!("\x1b[H\x1b[2J");
            }
            match fleet {
                Ok((batches, fleet)) => {
                    let overview = Overview::new(&fleet, &batches, &self.queues);
                    form.print(&overview, tables(&overview))?;
                    gaps(&fleet).for_each(tell);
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
            // Counting a large batch is work, so the database keeps most of its time.
            tokio::time::sleep(REFRESH.max(4 * counting)).await;
        }
    }
}

/// Why some figures are missing.
fn gaps(fleet: &Fleet) -> impl Iterator<Item = String> {
    let broker = fleet.management_error.iter().map(|error| {
        format!("Some figures are unknown, and only the definitions' queues are shown: {error}")
    });
    let database = fleet.database_error.iter();
    broker
        .chain(database.map(|error| format!("Held jobs, pauses and outages are unknown: {error}")))
}

fn tables(Overview { fleet, concerns }: &Overview) -> String {
    let queues = fleet.queues.iter().map(|row| {
        let drain = match (row.drain_seconds, &row.condition) {
            (Some(0), _) => "-".to_owned(),
            (None, condition) if condition.obstacle().is_some() => "stalled".to_owned(),
            (seconds, _) => known(seconds.map(|it| text::span(Duration::from_secs(it)))),
        };
        let has_no_ledger = row.held.is_none() && fleet.database_error.is_none();
        [
            row.queue.to_string(),
            known(row.ready),
            if has_no_ledger { "-".to_owned() } else { known(row.held) },
            known(row.running),
            known(row.workers),
            known(row.rate.map(text::rate)),
            drain,
            row.condition.name().to_owned(),
        ]
    });
    let domains = fleet
        .domains
        .iter()
        .map(|row| [row.domain.to_string(), known(row.waiting), known(row.dead)]);
    let header = ["QUEUE", "READY", "HELD", "RUNNING", "WORKERS", "RATE", "DRAINS IN", "STATE"];
    let mut parts = vec![
        output::table(header, queues),
        output::table(["DOMAIN", "WAITING", "DEAD"], domains),
        super::limit::tables(&fleet.limits),
        fleet.queues.iter().flat_map(remarks).collect::<Vec<_>>().join("\n"),
        concerns
            .iter()
            .filter(|it| it.kind != Kind::Pause)
            .map(describe)
            .collect::<Vec<_>>()
            .join("\n"),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// What the table has no room for.
fn remarks(row: &QueueRow) -> impl Iterator<Item = String> {
    let has_reason = matches!(row.condition, Condition::Paused { .. } | Condition::Holding { .. });
    let obstacle = row.condition.obstacle().filter(|_| has_reason);
    let silent = row.silent.filter(|count| *count > 0);
    let silent =
        silent.map(|it| format!("has {}: see `fedctl workers`", counted(it, "silent worker")));
    obstacle.into_iter().chain(silent).map(|remark| plain(&format!("{} {remark}", row.queue)))
}

fn describe(Concern { title, error, advice, .. }: &Concern) -> String {
    let error = error
        .as_deref()
        .map(|it| format!("\n  {}", text::short(headline(it), 200)))
        .unwrap_or_default();
    format!("{}.{error}\n  {}", plain(title), plain(advice))
}
