//! `fedctl cancel`: cancels jobs of the ledger.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::{Config, JobId, JobState, admin::JobFilter};
use serde_json::json;

use super::{actor, jobs::Filter};
use crate::{
    ops::{self, jobs::Cancelled},
    output::{self, Form},
    text::counted,
};

/// Cancel tracked jobs or batch jobs, and the jobs under them
///
/// A job that has not started never runs, and one that is running is told to
/// stop. Exits 1 if a job is unknown, or had ended with nothing left to cancel.
///
/// With no ID, it counts the jobs that match the filters and have not ended,
/// asks, and cancels those. With --state dead it gives up on dead jobs: no replay
/// runs them, and the last steps that wait for them are cancelled. An ID that several batches have needs --batch.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fedctl cancel 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11\n  fedctl cancel --batch december --state retrying"
)]
pub struct Cancel {
    /// The jobs' ids
    #[arg(value_name = "ID", required_unless_present_any = ["batch", "queue", "state", "search"], conflicts_with_all = ["queue", "state", "search"])]
    ids: Vec<JobId>,
    #[command(flatten)]
    filter: Filter,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Cancel {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let (config, actor, mut is_fine) = (Config::from_env()?, actor::current(), true);
        let filter = JobFilter::from(self.filter);
        if self.ids.is_empty() {
            let selection = ops::jobs::select_to_cancel(&config, &actor, &filter).await?;
            if !self.yes && selection.count() > 0 {
                output::confirm_action("cancel", &counted(selection.count(), "job"))?;
            }
            let jobs = selection.cancel().await?;
            form.print(
                &json!({"cancelled": jobs}),
                format!("Cancelled {}.", counted(jobs, "job")),
            )?;
        }
        for id in self.ids {
            let cancelled = ops::jobs::cancel(&config, &actor, id, filter.batch.as_deref()).await?;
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
