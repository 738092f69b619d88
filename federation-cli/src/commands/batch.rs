//! `fedctl batch`: submits, follows, finishes and forgets batches.

use std::{
    num::NonZeroU16,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use federation_sdk::{
    Batch, BatchStatus, Cause, Config, ErrorKind, QueueName, Submitted, Telemetry,
};
use serde_json::{Value, json};

use crate::{
    input,
    ops::{self, batches::BatchSummary},
    output::{self, Form, confirm, tell},
    text::{counted, known, plain, rate, short, span, time},
};

/// How often `wait` prints its progress where it cannot draw a bar.
const PRINT_INTERVAL: Duration = Duration::from_secs(30);

/// Run a set of jobs, and track which of them are done. Needs FEDERATION_DATABASE_URL
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fedctl batch submit december ocr.jobs scans.csv && fedctl batch wait december"
)]
pub struct Batches {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Record a file's jobs in the ledger, and start feeding them to the queue
    ///
    /// Takes what `fedctl publish` takes. The same file again adds nothing.
    #[command(after_help = "Example:\n  fedctl batch submit december ocr.jobs scans.csv")]
    Submit {
        /// The batch. It is made if it does not exist
        name: String,
        /// The work queue
        queue: QueueName,
        /// The input, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// How many of the batch's jobs each queue has at a time; keep it above the
        /// number of workers [default: 200]
        #[arg(long, value_name = "N")]
        window: Option<NonZeroU16>,
        #[command(flatten)]
        input: input::Options,
    },
    /// Show what is done, dead and pending, and the dead by cause
    #[command(after_help = "Example:\n  fedctl batch status december --json")]
    Status {
        /// The batch
        name: String,
    },
    /// Show progress until nothing is pending. Exits 1 if any job is dead
    #[command(after_help = "Example:\n  fedctl batch wait december")]
    Wait {
        /// The batch
        name: String,
    },
    /// Send the dead jobs again, and those that the broker may have lost
    #[command(after_help = "Example:\n  fedctl batch finish december --canary 5")]
    Finish {
        /// The batch
        name: String,
        /// First run N dead jobs of each cause, and go on only where all of them succeed
        #[arg(long, value_name = "N")]
        canary: Option<NonZeroU16>,
    },
    /// List the batches
    #[command(after_help = "Example:\n  fedctl batch list")]
    List,
    /// Delete a batch from the ledger. Asks first if jobs are pending
    #[command(after_help = "Example:\n  fedctl batch forget december")]
    Forget {
        /// The batch
        name: String,
        /// Do not ask. Pending jobs that are not in the queue yet will never run
        #[arg(long, short)]
        yes: bool,
    },
}

impl Batches {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let config = Config::from_env()?;
        let batch = |name: &str| Batch::new(&config, name);
        match self.action {
            Action::Submit { name, queue, file, window, input } => {
                let batch = window.into_iter().fold(batch(&name)?, Batch::with_window);
                submit(&batch, &name, input.read(&file, &queue)?, form).await?;
            }
            Action::Status { name } => print(&name, &batch(&name)?.status().await?, form)?,
            Action::Wait { name } => return wait(&batch(&name)?, &name, form).await,
            Action::Finish { name, canary } => {
                return finish(&batch(&name)?, &name, canary, form).await;
            }
            Action::List => list(&config, form).await?,
            Action::Forget { name, yes } => {
                let batch = batch(&name)?;
                match batch.forget().await {
                    Err(error) if error.kind() == ErrorKind::Busy => {
                        if !yes {
                            tell(error);
                            confirm("the batch and its pending jobs")?;
                        }
                        batch.abandon().await?;
                    }
                    forgotten => forgotten?,
                }
                form.print(&json!({"forgotten": name}), format!("Forgot batch {name}."))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn submit(batch: &Batch, name: &str, spool: input::Spool, form: Form) -> Result<()> {
    let bar = output::progress("recording", spool.count);
    let submitted = ops::batches::submit(batch, spool, || bar.inc(1)).await?;
    drop(bar);
    let Submitted { added, known, differing, .. } = submitted;
    let mut text = format!("Added {} to batch {name}", counted(added, "job"));
    if known > 0 {
        text += &format!("; it had {known} of them already");
    }
    text += ".";
    if differing > 0 {
        let left = format!(
            "The payloads of {differing} differ from the batch's, and were left as the batch has them. \
             To run yours, submit them under another batch name, or `fedctl batch forget` this one first."
        );
        match form {
            Form::Text => text = format!("{text} {left}"),
            Form::Json => tell(left),
        }
    }
    Ok(form.print(
        &json!({"name": name, "added": added, "known": known, "differing": differing}),
        text,
    )?)
}

fn causes_json(causes: &[Cause]) -> Vec<Value> {
    let cause = |it: &Cause| {
        json!({"group": it.group, "queue": it.queue, "reason": it.reason, "count": it.count,
               "sample": {"id": it.sample, "error": it.error}})
    };
    causes.iter().map(cause).collect()
}

fn causes_table(causes: &[Cause]) -> String {
    let row = |it: &Cause| {
        [
            it.group.clone(),
            it.count.to_string(),
            it.queue.clone(),
            it.reason.to_string(),
            short(&it.error, 120),
        ]
    };
    output::table(["GROUP", "DEAD", "QUEUE", "REASON", "SAMPLE"], causes.iter().map(row))
}

fn status_json(name: &str, status: &BatchStatus) -> Value {
    json!({
        "name": name, "total": status.total, "done": status.done, "dead": status.dead,
        "pending": status.pending, "running": status.running, "held": status.held, "rate": status.rate,
        "seconds_left": status.time_left().map(|left| left.as_secs()), "causes": causes_json(&status.causes),
    })
}

fn summary(status: &BatchStatus) -> String {
    let BatchStatus { total, done, dead, pending, running, .. } = status;
    let counts = format!("{done} of {total} done, {dead} dead, {pending} pending");
    let (rate, left) = (known(status.rate.map(rate)), known(status.time_left().map(span)));
    if *pending == 0 {
        counts
    } else {
        format!("{counts} ({running} running); rate {rate}, time left {left}")
    }
}

fn print(name: &str, status: &BatchStatus, form: Form) -> Result<()> {
    let mut text = format!("{name}: {}", summary(status));
    if !status.causes.is_empty() {
        text += &format!("\n\n{}", causes_table(&status.causes));
    }
    Ok(form.print(&status_json(name, status), text)?)
}

async fn wait(batch: &Batch, name: &str, form: Form) -> Result<ExitCode> {
    let bar = output::progress("waiting", 0);
    let (mut printed_at, mut ended_before) = (Instant::now(), None);
    let waiting = batch.wait(|status| {
        let ended = status.done + status.dead;
        bar.set_length(status.total);
        bar.set_position(ended);
        bar.set_message(summary(status));
        ended_before.get_or_insert(ended);
        if printed_at.elapsed() > PRINT_INTERVAL {
            printed_at = Instant::now();
            if ended_before.replace(ended) == Some(ended) && status.running == 0 {
                let advice = "Nothing is running. Check the workers; if the broker lost jobs, run `fedctl batch finish`.";
                bar.suspend(|| tell(advice));
            } else if bar.is_hidden() {
                tell(summary(status));
            }
        }
    });
    let status = waiting.await?;
    drop(bar);
    print(name, &status, form)?;
    Ok(output::exit_status(status.dead == 0))
}

async fn finish(
    batch: &Batch,
    name: &str,
    canaries: Option<NonZeroU16>,
    form: Form,
) -> Result<ExitCode> {
    let finished = match canaries {
        Some(count) => {
            tell(format!(
                "Running {count} dead jobs of each cause to their end. This needs a worker."
            ));
            batch.finish_with_canaries(count).await?
        }
        None => batch.finish().await?,
    };
    let (replayed, republished, failing) =
        (finished.replayed, finished.republished, &finished.still_failing);
    let mut text = format!(
        "Replayed {}, and republished {republished} that the broker may have lost. `fedctl batch wait {}` follows them.",
        counted(replayed, "dead job"),
        plain(name),
    );
    if !failing.is_empty() {
        text += &format!(
            "\n\nThese causes still fail, and their jobs stay dead:\n{}",
            causes_table(failing)
        );
    }
    form.print(&json!({"replayed": replayed, "republished": republished, "still_failing": causes_json(failing)}), text)?;
    Ok(output::exit_status(failing.is_empty()))
}

async fn list(config: &Config, form: Form) -> Result<()> {
    let mut rows = Vec::new();
    for BatchSummary { name, created_at, status } in ops::batches::list(config).await? {
        let at = time(created_at);
        if form == Form::Json {
            let mut value = status_json(&name, &status);
            value["created_at"] = at.as_str().into();
            output::json(&value)?;
        }
        let [total, done, dead, pending] =
            [status.total, status.done, status.dead, status.pending].map(|n| n.to_string());
        rows.push([name, at, total, done, dead, pending]);
    }
    if form == Form::Text {
        output::line(output::table(
            ["BATCH", "SUBMITTED", "TOTAL", "DONE", "DEAD", "PENDING"],
            rows,
        ))?;
    }
    Ok(())
}
