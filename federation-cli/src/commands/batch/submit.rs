//! `fedctl batch submit`: records a file's jobs in a batch.

use std::{num::NonZeroU16, path::PathBuf};

use anyhow::{Result, bail};
use federation_sdk::{Config, Priority, QueueName, Submitted};
use serde_json::json;

use super::controls::LimitArgs;
use crate::{
    commands::actor,
    input,
    ops::{self, batches::Submission},
    output::{self, Form, tell},
    text::counted,
};

/// Record a file's jobs in the ledger, and start feeding them to the queue
///
/// Takes what `fedctl publish` takes. The same file again adds nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fedctl batch submit december ocr.jobs scans.csv
  fedctl batch submit december ocr.jobs scans.csv --rejects bad.csv --budget 500 --max-dead 20
  fedctl batch submit december ocr.jobs mended.csv --key path --update --dry-run")]
pub struct Submit {
    /// The batch. It is made if it does not exist
    name: String,
    /// The work queue
    queue: QueueName,
    /// The input, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Cap how many of the batch's jobs each queue has or runs at a time
    #[arg(long, value_name = "N")]
    window: Option<NonZeroU16>,
    /// Run one job in this queue when all the batch's other jobs are done
    #[arg(long, value_name = "QUEUE")]
    then: Option<QueueName>,
    /// Record all, run only N records, drawn at random, and then pause with a quote for all
    #[arg(long, value_name = "N")]
    pilot: Option<NonZeroU16>,
    #[command(flatten)]
    limits: LimitArgs,
    /// With high, the jobs and their follow-ups go ahead of the backlog: high or normal
    #[arg(long, default_value = "normal")]
    priority: Priority,
    /// Write bad records to this file, in the input's format, and submit the rest
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Give jobs that are not done the file's payloads, and start those jobs again.
    /// Needs the --key that they were submitted with
    #[arg(long, requires = "key")]
    update: bool,
    /// Say what would be added, updated and rejected, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    input: input::Options,
}

impl Submit {
    pub async fn run(self, config: &Config, form: Form) -> Result<()> {
        let submission = Submission {
            batch: self.name,
            window: self.window,
            limits: self.limits.with_pilot(self.pilot),
            priority: self.priority,
            then: self.then,
            updates: self.update,
            is_dry_run: self.dry_run,
        };
        let (spool, rejects) =
            self.input.read_with_rejects(&self.file, &self.queue, self.rejects.as_deref())?;
        let (rejected, records) = (rejects.count(), counted(rejects.count(), "record"));
        let rejection = self.rejects.as_ref().filter(|_| rejected > 0).map(|file| match self.dry_run {
            true => format!("Would reject {records} to {}.", file.display()),
            false => format!(
                "Rejected {records} to {}: mend that file, and submit it with the same options.",
                file.display()
            ),
        });
        // The bad records are on disk before the others are recorded, so that none is lost.
        if !self.dry_run {
            rejects.save()?;
        }
        if let (Some(rejection), 0) = (&rejection, spool.count) {
            bail!("nothing was submitted, because every record is bad. {rejection}");
        }
        if self.priority == Priority::High {
            let support = ops::priority::support(config, &self.queue).await;
            support.warning(&self.queue).into_iter().for_each(tell);
        }
        let (bar, actor) = (output::progress("recording", spool.count), actor::current());
        let submitted =
            ops::batches::submit(config, &actor, &submission, spool.records(), || bar.inc(1))
                .await?;
        drop(bar);

        let mut text = summary(&submission, submitted);
        for note in left_alone(&submission, submitted.differing).into_iter().chain(rejection) {
            match form {
                Form::Text => text = format!("{text} {note}"),
                Form::Json => tell(note),
            }
        }
        let Submitted { added, known, differing, updated, .. } = submitted;
        let mut value = json!({"name": submission.batch, "added": added, "known": known, "differing": differing});
        for (is_asked_for, field, figure) in [
            (self.rejects.is_some(), "rejected", json!(rejected)),
            (self.update, "updated", json!(updated)),
            (self.dry_run, "dry_run", json!(true)),
        ] {
            if is_asked_for {
                value[field] = figure;
            }
        }
        Ok(form.print(&value, text)?)
    }
}

fn summary(submission: &Submission, Submitted { added, known, updated, .. }: Submitted) -> String {
    let (add, update) =
        if submission.is_dry_run { ("Would add", "Would update") } else { ("Added", "Updated") };
    let mut text = format!("{add} {} to batch {}", counted(added, "job"), submission.batch);
    if known > 0 {
        text += &format!("; it had {known} of them already");
    }
    if submission.updates {
        text += &format!(". {update} {}", counted(updated, "payload"));
    }
    text + "."
}

fn left_alone(submission: &Submission, differing: u64) -> Option<String> {
    let why = match submission.updates {
        true => "Those jobs are done or cancelled.",
        false => {
            "With --update, the jobs that are not done get yours. To run all of yours, submit \
             them under another batch name."
        }
    };
    (differing > 0).then(|| {
        format!("The payloads of {differing} differ from the batch's, and are left as the batch has them. {why}")
    })
}
