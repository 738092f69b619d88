//! `fedctl dlq export`: prints dead jobs in a form that can be published again.

use anyhow::{Result, ensure};
use federation_sdk::{Config, DeadJob};

use super::selection::SelectionArgs;
use crate::{
    input::Wrapped,
    ops::dlq::{self, Selection},
    output::{self, tell},
    text::{counted, plain},
};

/// Print dead jobs' bodies, one a line, for `fedctl publish --envelopes`
///
/// A line is the envelope, byte for byte. A body that cannot be one line, or
/// failed in another queue than it names, is wrapped as {"queue": …, "body": …}.
/// The jobs stay in the dead-letter queue.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dlq export ocr --reason rejected > rejected.jsonl")]
pub struct Export {
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let (config, selection) = (Config::from_env()?, Selection::from(self.selection));
        let mut count = 0u64;
        let browsing = dlq::browse(&config, &selection, |job| {
            count += 1;
            match is_one_plain_line(job) {
                true => output::raw(&[job.body(), b"\n"].concat()),
                false => output::json(&Wrapped::of(job)),
            }?;
            Ok(output::while_read())
        });
        browsing.await?;
        ensure!(!output::is_closed(), "the export is incomplete: its reader closed the pipe");
        tell(format!(
            "Exported {}. They are still in {}.",
            counted(count, "job"),
            selection.domain.dlq()
        ));
        Ok(())
    }
}

/// Whether the body can be printed as it is, and be published again from that line alone.
fn is_one_plain_line(job: &DeadJob) -> bool {
    job.envelope().is_some_and(|envelope| {
        let text = envelope.as_json();
        job.queue().is_none_or(|queue| queue == envelope.queue()) && plain(text.trim()) == text
    })
}
