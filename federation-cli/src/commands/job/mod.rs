//! `fedctl job`: finds a job of the ledger, waits for it, and prints its history.

mod report;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use federation_sdk::{Config, JobId, JobState, QueueName, Telemetry};
use tokio::time::timeout;

use crate::{
    ops::jobs,
    output::{self, Form, tell},
    text::span,
};

/// Show a tracked job or a batch job: its state, result, attempts, steps and children
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fedctl job 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11
  fedctl job --key order-7 --wait --json")]
pub struct Job {
    /// The job's id
    #[arg(required_unless_present = "key", conflicts_with_all = ["key", "queue"])]
    id: Option<JobId>,
    /// Show the latest job with this key, of each queue that has one
    #[arg(long)]
    key: Option<String>,
    /// Look for the key only in this queue
    #[arg(long)]
    queue: Option<QueueName>,
    /// Print what each failed run logged or printed, in place of the history
    #[arg(long)]
    logs: bool,
    /// First wait until the job has ended. Exits 1 unless it is done
    #[arg(long)]
    wait: bool,
    /// Wait at most this long, such as 90s or 2h
    #[arg(long, value_name = "D", requires = "wait", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl Job {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let config = Config::from_env()?;
        let mut ids = match &self.key {
            Some(key) => jobs::with_key(&config, key, self.queue.as_ref()).await?,
            None => Vec::from_iter(self.id),
        };
        let mut is_fine = true;
        if self.wait {
            let patience = self.timeout.unwrap_or(Duration::MAX);
            is_fine =
                timeout(patience, are_done(&config, &mut ids)).await.unwrap_or_else(|_| {
                    tell(format!("Gave up waiting after {}.", span(patience)));
                    Ok(false)
                })?;
        }
        for id in ids {
            for history in jobs::histories(&config, id).await? {
                if !self.logs {
                    form.print(&history, report::text(&history))?;
                    continue;
                }
                let logs = jobs::job_logs(&config, &history).await?;
                logs.iter().try_for_each(|run| form.print(run, report::log(run)))?;
                if logs.is_empty() {
                    tell(format!("Job {id} has no log. By default, only runs that fail keep one."));
                }
            }
        }
        Ok(output::exit_status(is_fine))
    }
}

/// Waits until every job has ended, and says what a slow one waits for. The id of a job that made
/// a join is replaced by that of its last step, or of the dead job that blocks it.
async fn are_done(config: &Config, ids: &mut [JobId]) -> Result<bool> {
    let (mut are_done, mut said) = (true, None);
    for id in ids {
        let waiting = jobs::wait(config, *id, |history| {
            let obstacle = report::obstacle(history);
            if let Some(text) = obstacle.as_ref().filter(|_| obstacle != said) {
                tell(format!("Job {id} waits for {text}."));
            }
            said = obstacle;
        });
        let ended = waiting.await?;
        if ended.id != *id {
            tell(format!("Job {id} goes on in a join, which has come to job {}.", ended.id));
        }
        are_done &= matches!(ended.state, JobState::Done | JobState::Sent);
        *id = ended.id;
    }
    Ok(are_done)
}
