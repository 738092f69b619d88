use std::process::ExitCode;

use anyhow::{Result, ensure};
use federation_sdk::{
    Config, JobId,
    internal::{Happening, stories},
};

use crate::output::{self, Form, short};

/// Show one batch job's story: attempts, workers, errors and times
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl job 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11")]
pub struct Job {
    /// The job's id
    id: JobId,
}

impl Job {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let stories = stories(&Config::from_env()?, self.id).await?;
        ensure!(
            !stories.is_empty(),
            "the ledger has no job {}: it keeps only batch jobs; for another, try `fedctl dlq show DOMAIN --id`",
            self.id
        );
        for story in stories {
            let event = |it: &Happening| {
                let attempt = it.attempt.map(|attempt| attempt.to_string()).unwrap_or_default();
                let error = short(it.error.as_deref().unwrap_or_default(), 300);
                [
                    output::time(it.at.into()),
                    it.what.clone(),
                    attempt,
                    it.worker.clone().unwrap_or_default(),
                    error,
                ]
            };
            let reason =
                story.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            let text = format!(
                "id          {}\nbatch       {}\nqueue       {}\nstate       {}{reason}\ncheckpoint  {}\nbody        {}\n\n{}",
                story.id,
                story.batch,
                story.queue,
                story.state,
                short(story.checkpoint.as_deref().unwrap_or("none"), 1000),
                short(&story.body, 1000),
                output::table(
                    ["TIME", "EVENT", "ATTEMPT", "BY", "ERROR"],
                    story.events.iter().map(event)
                ),
            );
            form.print(&story, text)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
