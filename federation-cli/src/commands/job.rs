//! `fedctl job`: prints a batch job's history.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use federation_sdk::{Config, JobId};

use crate::{
    ops::batches::{JobEvent, job_histories},
    output::{self, Form},
    text::{short, time},
};

/// Show one batch job's history: attempts, workers, errors and times
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl job 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11")]
pub struct Job {
    /// The job's id
    id: JobId,
}

impl Job {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let histories = job_histories(&Config::from_env()?, self.id).await?;
        ensure!(
            !histories.is_empty(),
            "the ledger has no job {}: it keeps only batch jobs; for another, try `fedctl dlq show DOMAIN --id`",
            self.id
        );
        for history in histories {
            let event = |it: &JobEvent| {
                let attempt = it.attempt.map(|attempt| attempt.to_string()).unwrap_or_default();
                let error = short(it.error.as_deref().unwrap_or_default(), 300);
                [
                    time(it.at.into()),
                    it.what.clone(),
                    attempt,
                    it.worker.clone().unwrap_or_default(),
                    error,
                ]
            };
            let reason =
                history.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            let text = format!(
                "id          {}\nbatch       {}\nqueue       {}\nstate       {}{reason}\ncheckpoint  {}\nbody        {}\n\n{}",
                history.id,
                history.batch,
                history.queue,
                history.state,
                short(history.checkpoint.as_deref().unwrap_or("none"), 1000),
                short(&history.body, 1000),
                output::table(
                    ["TIME", "EVENT", "ATTEMPT", "BY", "ERROR"],
                    history.events.iter().map(event)
                ),
            );
            form.print(&history, text)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
