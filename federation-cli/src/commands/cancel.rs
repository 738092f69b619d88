//! `fedctl cancel`: cancels jobs of the ledger.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::{Config, JobId, JobState};

use super::actor;
use crate::{
    ops::{self, jobs::Cancelled},
    output::{self, Form},
    text::counted,
};

/// Cancel tracked jobs or batch jobs, and the jobs under them
///
/// A job that has not started never runs, and one that is running is told to
/// stop. Exits 1 if a job is unknown, or had ended with nothing left to cancel.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl cancel 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11")]
pub struct Cancel {
    /// The jobs' ids
    #[arg(required = true, value_name = "ID")]
    ids: Vec<JobId>,
    /// Their batch, which is needed if several batches were given their keys
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
}

impl Cancel {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let (config, actor, mut is_fine) = (Config::from_env()?, actor::current(), true);
        for id in self.ids {
            let cancelled = ops::jobs::cancel(&config, &actor, id, self.batch.as_deref()).await?;
            let is_stopped =
                matches!(cancelled.state, Some(JobState::Cancelled | JobState::Running));
            is_fine &= is_stopped || cancelled.jobs > 0;
            form.print(&cancelled, describe(&cancelled))?;
        }
        Ok(output::exit_status(is_fine))
    }
}

fn describe(Cancelled { id, state, jobs, may_have_run }: &Cancelled) -> String {
    let (what, itself) = match state {
        None => ("is not in the ledger: it was not tracked, or it has been pruned", 0),
        Some(JobState::Done) => ("was done already", 0),
        Some(JobState::Dead) => ("is dead, and a replay would not run it", 0),
        Some(JobState::Running) => ("is running, and has been told to stop", 1),
        Some(_) if *may_have_run => ("was handed off as a plain job, and cannot be cancelled", 0),
        Some(_) => ("is cancelled", 1),
    };
    match jobs.saturating_sub(itself) {
        0 => format!("Job {id} {what}."),
        under => format!("Job {id} {what}. Cancelled {} under it.", counted(under, "job")),
    }
}
