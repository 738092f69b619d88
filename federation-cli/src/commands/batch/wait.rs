//! `fedctl batch wait`: shows progress until the batch ends.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use federation_sdk::Batch;

use super::report::{print, summary};
use crate::output::{self, Form, tell};

/// How often `wait` prints its progress where it cannot draw a bar.
const PRINT_INTERVAL: Duration = Duration::from_secs(30);

pub(super) async fn wait(batch: &Batch, name: &str, form: Form) -> Result<ExitCode> {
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
