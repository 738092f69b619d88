//! `fedctl batch submit`: records a file's jobs in a batch.

use std::{num::NonZeroU16, path::PathBuf};

use anyhow::{Result, bail};
use federation_sdk::{Batch, Config, QueueName, Submitted};
use serde_json::json;

use crate::{
    input, ops,
    output::{self, Form, tell},
    text::counted,
};

/// Record a file's jobs in the ledger, and start feeding them to the queue
///
/// Takes what `fedctl publish` takes. The same file again adds nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fedctl batch submit december ocr.jobs scans.csv
  fedctl batch submit december ocr.jobs scans.csv --rejects bad.csv")]
pub struct Submit {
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
    /// Write bad records to this file, in the input's format, and submit the rest
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    #[command(flatten)]
    input: input::Options,
}

impl Submit {
    pub async fn run(self, config: &Config, form: Form) -> Result<()> {
        let name = &self.name;
        let batch = self.window.into_iter().fold(Batch::new(config, name)?, Batch::with_window);
        let (spool, rejects) =
            self.input.read_with_rejects(&self.file, &self.queue, self.rejects.as_deref())?;
        let rejected = rejects.count();
        // The bad records are on disk before the others are recorded, so that none is lost.
        rejects.save()?;
        let advice = self.rejects.as_ref().filter(|_| rejected > 0).map(|file| {
            format!(
                "Rejected {} to {}: mend that file, and submit it with the same options.",
                counted(rejected, "record"),
                file.display()
            )
        });
        if let (Some(advice), 0) = (&advice, spool.count) {
            bail!("nothing was submitted, because every record is bad. {advice}");
        }
        let bar = output::progress("recording", spool.count);
        let submitted = ops::batches::submit(&batch, spool, || bar.inc(1)).await?;
        drop(bar);
        let Submitted { added, known, differing, .. } = submitted;
        let mut text = format!("Added {} to batch {name}", counted(added, "job"));
        if known > 0 {
            text += &format!("; it had {known} of them already");
        }
        text += ".";
        let left = (differing > 0).then(|| format!(
            "The payloads of {differing} differ from the batch's, and were left as the batch has them. \
             To run yours, submit them under another batch name, or `fedctl batch forget` this one first."
        ));
        for note in left.into_iter().chain(advice) {
            match form {
                Form::Text => text = format!("{text} {note}"),
                Form::Json => tell(note),
            }
        }
        let mut value =
            json!({"name": name, "added": added, "known": known, "differing": differing});
        if self.rejects.is_some() {
            value["rejected"] = rejected.into();
        }
        Ok(form.print(&value, text)?)
    }
}
