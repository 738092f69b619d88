//! `fedctl emit`: a script's way to ask its worker for something.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use federation_sdk::QueueName;
use serde_json::{json, value::RawValue};

use crate::{
    input,
    output::{self, Form, tell},
    programs::{Client, Refusal},
    text::counted,
};

/// Act for the job in hand, from a program that `fedctl work` runs
///
/// It exits with 65 if no retry of the job can help, and with 69 if a dependency
/// is down. A script that passes that status on gives its job the right verdict.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl emit publish pages.read pages.jsonl --key path || exit")]
pub struct Emit {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Publish(Publish),
    Checkpoint(Checkpoint),
}

/// Publish a follow-up for each record of a file, in the job's batch and trace
///
/// Takes the same files as `fedctl publish`. At a full queue or in an outage it
/// waits, and the job's timeout stands still.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  echo '{\"path\": \"1.png\"}' | fedctl emit publish pages.read --key path"
)]
struct Publish {
    /// The work queue
    queue: QueueName,
    /// The input, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Hold each job in the broker for this long, such as 90s or 2h
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    #[command(flatten)]
    input: input::Options,
}

/// Save the job's place, or print the one that an earlier run saved
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fedctl emit checkpoint '{\"page\": 7}'
  saved=$(fedctl emit checkpoint)   # empty if there is none")]
struct Checkpoint {
    /// At most 64 KiB of JSON
    #[arg(value_name = "JSON", allow_negative_numbers = true, value_parser = parse_json)]
    value: Option<Box<RawValue>>,
}

fn parse_json(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}"))
}

impl Emit {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let client = Client::from_env().await?;
        let result = match self.action {
            Action::Publish(action) => action.run(client, form).await,
            Action::Checkpoint(action) => action.run(client).await,
        };
        let Err(error) = result else { return Ok(ExitCode::SUCCESS) };
        output::tell_error(&error);
        Ok(error.downcast_ref::<Refusal>().map_or(1, Refusal::exit_status).into())
    }
}

impl Publish {
    async fn run(self, client: Client, form: Form) -> Result<()> {
        let spool = self.input.read(&self.file, &self.queue)?;
        let (count, delay) = (spool.count, self.delay.unwrap_or_default());
        client.publish_all(spool, delay).await?;
        let text = format!("Confirmed {}.", counted(count, "follow-up"));
        Ok(form.print(&json!({"confirmed": count}), text)?)
    }
}

impl Checkpoint {
    async fn run(self, mut client: Client) -> Result<()> {
        if let Some(value) = self.value {
            if !client.save_checkpoint(&value).await? {
                tell(
                    "warning: the checkpoint is not kept: give the worker FEDERATION_DATABASE_URL",
                );
            }
        } else if let Some(saved) = client.load_checkpoint().await? {
            output::json(&saved)?;
        }
        Ok(())
    }
}
