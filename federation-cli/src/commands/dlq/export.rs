use anyhow::{Result, ensure};
use federation_sdk::DeadJob;

use crate::{
    input::Wrapped,
    output::{self, counted, tell},
    selection::Selection,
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
    selection: Selection,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let mut count = 0u64;
        let browsing = self.selection.browse(|job| {
            count += 1;
            match stands_for_itself(job) {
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
            self.selection.domain.dlq()
        ));
        Ok(())
    }
}

fn stands_for_itself(job: &DeadJob) -> bool {
    job.envelope().is_some_and(|envelope| {
        let text = envelope.as_json();
        job.queue().is_none_or(|queue| queue == envelope.queue())
            && output::plain(text.trim()) == text
    })
}
