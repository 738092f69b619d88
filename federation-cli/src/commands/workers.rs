//! `fedctl workers`: prints who is running what, and evicts a vanished worker.

use std::{process::ExitCode, time::SystemTime};

use anyhow::Result;
use federation_sdk::{Config, Progress, QueueName};

use super::actor;
use crate::{
    ops::workers::{self, RunningJob, Worker},
    output::{self, Form, tell},
    text::{self, plain, short},
};

const REASON_WIDTH: usize = 100;

/// Show each worker process, its state and its jobs
///
/// Workers with FEDERATION_DATABASE_URL report once a second, and are silent
/// after 15 s without a report. Other consumers are listed from the broker as
/// unknown. With --json, prints one line for each process.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl workers ocr.jobs")]
pub struct Workers {
    /// Only the workers of this queue
    queue: Option<QueueName>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Close a silent worker's connections, which frees its jobs at once
    ///
    /// The broker would otherwise keep them for up to 30 minutes. If the worker
    /// is alive after all, it reconnects, and its jobs may run twice.
    #[command(after_help = "Example:\n  fedctl workers evict ocr-worker@node7:4121")]
    Evict {
        /// The worker's name or id, as `fedctl workers` shows them
        name: String,
        /// Evict a worker that still reports, or never has
        #[arg(long)]
        force: bool,
    },
}

impl Workers {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let config = Config::from_env()?;
        match self.action {
            None => list(&config, self.queue.as_ref(), form).await?,
            Some(Action::Evict { name, force }) => {
                for eviction in workers::evict(&config, &actor::current(), &name, force).await? {
                    form.print(&eviction, plain(&eviction.to_string()))?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(config: &Config, queue: Option<&QueueName>, form: Form) -> Result<()> {
    let found = workers::list(config, queue).await?;
    match form {
        Form::Json => found.workers.iter().try_for_each(output::json)?,
        Form::Text if found.workers.is_empty() => output::line("No workers.")?,
        Form::Text => output::line(tables(&found.workers))?,
    }
    if !found.has_database {
        tell("To see states and jobs, give the workers and fedctl FEDERATION_DATABASE_URL.");
    }
    if let Some(error) = found.database_error {
        tell(format!("Only what the broker knows is shown: {error}"));
    }
    if let Some(error) = found.management_error {
        tell(format!("Only the workers that report are shown: {error}"));
    }
    Ok(())
}

fn tables(workers: &[Worker]) -> String {
    let row = |worker: &Worker| {
        [
            worker.name.clone(),
            worker.short_id().to_owned(),
            worker.version.clone().unwrap_or("-".into()),
            worker.queues.iter().map(String::as_str).collect::<Vec<_>>().join(", "),
            worker.slots.map_or("-".into(), |slots| format!("{}/{slots}", worker.jobs.len())),
            worker.state.name().to_owned(),
            short(worker.reason.as_deref().unwrap_or_default(), REASON_WIDTH),
        ]
    };
    let header = ["WORKER", "ID", "VERSION", "QUEUES", "BUSY", "STATE", "WHY"];
    let processes = output::table(header, workers.iter().map(row));
    let jobs = workers.iter().flat_map(|worker| worker.jobs.iter().map(|job| job_row(worker, job)));
    match jobs.collect::<Vec<_>>() {
        jobs if jobs.is_empty() => processes,
        jobs => {
            let header = ["JOB", "QUEUE", "WORKER", "ATTEMPT", "AGE", "PROGRESS"];
            format!("{processes}\n\n{}", output::table(header, jobs))
        }
    }
}

fn job_row(worker: &Worker, job: &RunningJob) -> [String; 6] {
    let age = SystemTime::from(job.started_at).elapsed().unwrap_or_default();
    let progress = |Progress { done, total, note, .. }: &Progress| {
        format!("{done}/{total} {}", note.as_deref().unwrap_or_default())
    };
    [
        job.id.to_string(),
        job.queue.clone(),
        worker.name.clone(),
        job.attempt.to_string(),
        text::span(age),
        job.progress.as_ref().map_or("-".into(), progress),
    ]
}
