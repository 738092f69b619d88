//! `fedctl pause` and `fedctl resume`: steer the whole fleet.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use federation_sdk::{Config, QueueName};

use super::actor;
use crate::{
    ops::{
        pauses::{self, Obedience, PauseRequest, Paused, Resumed, Scope, Until},
        workers::State,
    },
    output::{self, Form, tell},
    text::{self, counted, plain},
};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Queues {
    /// The work queues
    #[arg(value_name = "QUEUE")]
    queues: Vec<QueueName>,
    /// Every queue
    #[arg(long)]
    all: bool,
}

impl Queues {
    fn scope(self) -> Scope {
        if self.all { Scope::All } else { Scope::Queues(self.queues) }
    }
}

/// Stop every worker from starting jobs, until `fedctl resume`
///
/// Returns once each worker has obeyed. Running jobs finish. A pause also binds
/// workers that start later, and --all binds queues that appear later. Jobs go
/// on expiring meanwhile. Exits 1 and names any consumer that did not obey; the
/// pause stays in force. Needs FEDERATION_DATABASE_URL.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl pause ocr.jobs --reason 'moving the file store' --wait")]
pub struct Pause {
    #[command(flatten)]
    queues: Queues,
    /// Why, for whoever finds the queue paused
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Resume by itself after this long, such as 30m
    #[arg(long = "for", value_name = "D", value_parser = humantime::parse_duration)]
    length: Option<Duration>,
    /// Also wait until no job is running
    #[arg(long)]
    wait: bool,
}

/// Lift a pause
///
/// A queue can be resumed alone after `pause --all`, and `resume --all` lifts
/// that pause alone. A worker that its own application has paused stays paused.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl resume ocr.jobs")]
pub struct Resume {
    #[command(flatten)]
    queues: Queues,
    /// With --all, also lift the pauses of single queues
    #[arg(long, conflicts_with = "queues")]
    every_pause: bool,
}

impl Pause {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let Self { queues, reason, length, wait } = self;
        let wait_until = if wait { Until::NoJobRuns } else { Until::NoJobStarts };
        let request = PauseRequest { scope: queues.scope(), reason, length, wait_until };
        let on_wait = |jobs| tell(format!("Waiting for {} to end…", counted(jobs, "job")));
        let paused =
            pauses::pause(&Config::from_env()?, &actor::current(), &request, on_wait).await?;
        form.print(&paused, summary(&paused))?;
        warnings(&paused.obedience).into_iter().for_each(tell);
        Ok(output::exit_status(paused.obedience.is_complete()))
    }
}

impl Resume {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let scope = self.queues.scope();
        let resume = match self.every_pause {
            true => pauses::Resume::Everything,
            false => pauses::Resume::Only(scope.clone()),
        };
        let report = pauses::resume(&Config::from_env()?, &actor::current(), &resume).await?;
        let (Resumed { resumed, still_paused }, mut lines) = (&report, Vec::new());
        if !resumed.is_empty() {
            lines.push(format!("Resumed {}.", names(resumed)));
        }
        match &scope {
            Scope::All if !still_paused.is_empty() => lines.push(format!(
                "Still paused, each by an order of its own: {}. Resume them by name, or add --every-pause.",
                names(still_paused)
            )),
            Scope::All if resumed.is_empty() => lines.push("No queue was paused.".into()),
            Scope::All => {}
            Scope::Queues(queues) => {
                let others = queues.iter().filter(|queue| !resumed.contains(&queue.to_string()));
                lines.extend(others.map(|queue| format!("{queue} was not paused.")));
            }
        }
        form.print(&report, lines.join("\n"))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn names<'a>(queues: impl IntoIterator<Item = &'a String>) -> String {
    let name = |queue: &'a String| if queue == "*" { "all queues" } else { queue };
    queues.into_iter().map(name).collect::<Vec<_>>().join(", ")
}

fn summary(Paused { pauses, obedience }: &Paused) -> String {
    let end = pauses.first().and_then(|pause| pause.until);
    format!(
        "Paused {}{}. {} obeyed, with {} still running.",
        names(pauses.iter().map(|pause| &pause.queue)),
        end.map(|end| format!(" until {}", text::time(end.into()))).unwrap_or_default(),
        counted(obedience.obeyed, "worker"),
        counted(obedience.running, "job"),
    )
}

fn warnings(obedience: &Obedience) -> Vec<String> {
    let mut lines = Vec::new();
    for worker in &obedience.disobeying {
        let why = match worker.state {
            State::Silent | State::Unknown => worker.reason.as_deref().unwrap_or_default(),
            _ => "has not acknowledged the pause",
        };
        lines.push(plain(&format!(
            "error: {} ({}) did not obey: it {why}",
            worker.name,
            worker.short_id()
        )));
    }
    lines.extend(obedience.doubt.iter().map(|doubt| format!("error: {doubt}")));
    if let Some(error) = &obedience.management_error {
        lines.push(format!("warning: workers that do not report could not be listed: {error}"));
    }
    if !obedience.is_complete() {
        lines.push("The pause stays in force. Stop the other consumers by hand.".into());
    }
    lines
}
