//! `fedctl emit`: a script's way to ask its worker for something.

mod standard_input;
mod step;

use std::{env, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use federation_sdk::{Priority, QueueName};
use serde_json::{json, value::RawValue};

use crate::{
    input,
    output::{self, Form, tell},
    programs::{Client, EX_DATAERR, KEY_VARIABLE, Listing, Refusal, Sending},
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
    Step(step::Step),
    /// Print a signal's JSON, or end this run until `fedctl signal` sends it
    ///
    /// The job takes no slot and spends no attempt meanwhile. The program then starts again,
    /// passes its stored steps, and gets the signal here. After the timeout it prints nothing.
    #[command(after_help = "Example:\n  verdict=$(fedctl emit wait review --timeout 2d) || exit")]
    Wait {
        /// The signal's name
        name: String,
        /// Go on without the signal after this long, such as 2d [default: no end]
        #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// End this run until a time has passed, with no slot and no attempt spent
    ///
    /// The program then starts again, passes its stored steps, and goes on from here.
    #[command(after_help = "Example:\n  fedctl emit sleep cool-off 3d || exit")]
    Sleep {
        /// The sleep's name
        name: String,
        /// How long, such as 90s or 3d
        #[arg(value_name = "D", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    Publish(Publish),
    Checkpoint(Checkpoint),
    /// Say how far the job has come, for `fedctl workers` and `fedctl job`
    #[command(after_help = "Example:\n  fedctl emit progress 7 20 'reading pages'")]
    Progress {
        /// How many parts are done
        done: u64,
        /// How many parts there are
        total: u64,
        /// What the job is doing. It is cut at 200 characters
        #[arg(allow_hyphen_values = true)]
        note: Option<String>,
    },
    /// Set the job's result, which the ledger stores if this run succeeds
    #[command(after_help = "Examples:
  fedctl emit result '{\"words\": 120}'
  fedctl emit result - < result.json")]
    Result {
        /// At most 1 MiB of JSON, or - for standard input
        #[arg(value_name = "JSON", allow_negative_numbers = true, value_parser = parse_result)]
        value: ResultSource,
    },
    /// Add to what the step has cost, or outside one the job. Failed runs count too
    #[command(after_help = "Example:\n  fedctl emit cost 0.02")]
    Cost {
        /// A number, in the unit of the batch's budget
        #[arg(allow_negative_numbers = true, value_parser = parse_cost)]
        amount: f64,
    },
    /// Inside the command of `emit step`, add to a count of what the step has used
    #[command(after_help = "Example:\n  fedctl emit usage output_tokens 350")]
    Usage {
        /// Up to 64 ASCII letters, digits and _ . -
        name: String,
        /// A whole number
        #[arg(value_name = "N")]
        amount: u64,
    },
    /// Inside the command of `emit step`, correct the units that the call took of its limit
    #[command(after_help = "Example:\n  fedctl emit units 1350")]
    Units {
        /// A whole number
        #[arg(value_name = "N")]
        units: u64,
    },
    /// Inside the command of `emit step`, pass on a service's Retry-After before exiting with 75
    #[command(after_help = "Example:\n  fedctl emit retry-after 20s; exit 75")]
    RetryAfter {
        /// How long nobody is to call, such as 20s
        #[arg(value_name = "D", value_parser = humantime::parse_duration)]
        wait: Duration,
    },
    /// In a join's last step, print its children in order, as JSON Lines
    ///
    /// Each has id, queue, state, payload, result and error.
    #[command(after_help = "Example:\n  fedctl emit children | jq -r .result.text > document.txt")]
    Children,
    /// In a join's last step, print the jobs under it that are dead or cancelled
    ///
    /// The lines are those of `emit children`, and include the children's descendants.
    #[command(after_help = "Example:\n  fedctl emit failures | jq -r .error")]
    Failures,
}

/// Publish a follow-up for each record of a file, in the job's batch and trace
///
/// Takes the same files as `fedctl publish`. At a full queue or in an outage it
/// waits, and the job's timeout stands still.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  echo '{\"path\": \"1.png\"}' | fedctl emit publish pages.read --key path
  fedctl emit publish pages.read pages.csv --then documents.assemble")]
struct Publish {
    /// The work queue
    queue: QueueName,
    /// The input, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Hold each job for this long, such as 90s or 2h
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// high or normal [default: this job's priority]
    #[arg(long)]
    priority: Option<Priority>,
    /// If a key already names a job with another payload, keep that one, and do not fail
    #[arg(long, requires = "key")]
    keep_first: bool,
    /// Once these jobs and their descendants are done, run this job's payload on QUEUE. It needs a database
    #[arg(long, value_name = "QUEUE")]
    then: Option<QueueName>,
    /// Run that last step even if some of them are dead or cancelled
    #[arg(long, requires = "then")]
    despite_failures: bool,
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

pub(super) fn parse_json(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}"))
}

#[derive(Clone)]
enum ResultSource {
    Argument(Box<RawValue>),
    /// An argument holds at most 128 KiB on Linux.
    StandardInput,
}

fn parse_result(text: &str) -> Result<ResultSource, String> {
    match text {
        "-" => Ok(ResultSource::StandardInput),
        json => parse_json(json).map(ResultSource::Argument),
    }
}

fn parse_cost(text: &str) -> Result<f64, &'static str> {
    let amount = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    amount.ok_or("a cost is a number of 0 or more, such as 0.02")
}

impl Emit {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let client = Client::from_env().await?;
        self.action.run(client, form).await.or_else(|error| {
            output::tell_error(&error);
            Ok(error.downcast_ref::<Refusal>().map_or(1, Refusal::exit_status).into())
        })
    }
}

impl Action {
    async fn run(self, mut client: Client, form: Form) -> Result<ExitCode> {
        let step = env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty());
        let own_step = || {
            step.as_deref()
                .context("this belongs to a step: put it inside the command of `emit step`")
        };
        match self {
            Action::Publish(_)
            | Action::Result { .. }
            | Action::Wait { .. }
            | Action::Sleep { .. }
                if step.is_some() =>
            {
                tell(
                    "error: this cannot be inside a step, which a later run passes: put it after the step",
                );
                return Ok(EX_DATAERR.into());
            }
            Action::Step(action) => return action.run(client).await,
            Action::Wait { name, timeout } => {
                Ok(client.wait(&name, timeout).await?.iter().try_for_each(output::json)?)
            }
            Action::Sleep { name, duration } => client.sleep(&name, duration).await,
            Action::Usage { name, amount } => client.add_usage(own_step()?, &name, amount).await,
            Action::Units { units } => client.set_units(own_step()?, units).await,
            Action::RetryAfter { wait } => client.retry_after(own_step()?, wait).await,
            Action::Publish(action) => action.run(client, form).await,
            Action::Checkpoint(action) => action.run(client).await,
            Action::Progress { done, total, note } => {
                client.progress(done, total, note.as_deref()).await
            }
            Action::Result { value } => set_result(client, value).await,
            Action::Cost { amount } => client.add_cost(amount, step.as_deref()).await,
            Action::Children => list(client, Listing::Children).await,
            Action::Failures => list(client, Listing::Failures).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn set_result(mut client: Client, source: ResultSource) -> Result<()> {
    let result = match source {
        ResultSource::Argument(json) => json,
        ResultSource::StandardInput => serde_json::from_str(&input::read_text("-".as_ref())?)
            .context("standard input is not one JSON value")?,
    };
    client.set_result(&result).await
}

async fn list(mut client: Client, listing: Listing) -> Result<()> {
    let mut printed = 0;
    loop {
        let page = client.page(listing, printed).await?;
        page.iter().try_for_each(output::json)?;
        printed += page.len();
        if page.is_empty() || output::is_closed() {
            return Ok(());
        }
    }
}

impl Publish {
    async fn run(self, mut client: Client, form: Form) -> Result<()> {
        let spool = self.input.read(&self.file, &self.queue)?;
        let (count, sending) = (
            spool.count,
            Sending::new(self.delay.unwrap_or_default(), self.priority, self.keep_first),
        );
        let confirmed = format!("Confirmed {}", counted(count, "follow-up"));
        let Some(queue) = self.then else {
            client.publish_all(spool, sending).await?;
            return Ok(form.print(&json!({"confirmed": count}), format!("{confirmed}."))?);
        };
        let last_step = client.join(spool, sending, &queue, self.despite_failures).await?;
        let text = format!("{confirmed}, and a last step on {queue}.");
        Ok(form.print(&json!({"confirmed": count, "last_step": last_step}), text)?)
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
