//! `fedctl batch wait`: shows progress until the batch ends.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use federation_sdk::Config;

use super::report::{print, stall_lines, summary};
use crate::{
    ops::batches::{self, BatchReport},
    output::{self, Form, tell},
};

/// How often `wait` prints its progress where it cannot draw a bar.
const PRINT_INTERVAL: Duration = Duration::from_secs(30);

pub(super) async fn wait(config: &Config, name: &str, form: Form) -> Result<ExitCode> {
    let bar = output::progress("waiting", 0);
    let (mut printed_at, mut ended_before, mut stalls) = (Instant::now(), None, Vec::new());
    let waiting = batches::wait(config, name, |report| {
        let ended = report.status.total - report.status.pending;
        bar.set_length(report.status.total);
        bar.set_position(ended);
        bar.set_message(summary(report));
        // A batch that is blocked ends the wait, and the last report says why.
        if !report.status.is_blocked && report.status.quote.is_none() {
            let before = std::mem::replace(&mut stalls, stall_lines(report));
            let new = stalls.iter().filter(|line| !before.contains(line));
            new.for_each(|line| bar.suspend(|| tell(line)));
            if stalls.is_empty() && !before.is_empty() && !report.status.is_cancelled {
                bar.suspend(|| tell("The batch goes on."));
            }
        }
        ended_before.get_or_insert(ended);
        if printed_at.elapsed() > PRINT_INTERVAL {
            printed_at = Instant::now();
            if ended_before.replace(ended) == Some(ended) && is_idle_without_cause(report) {
                let advice =
                    "Nothing is running. `fedctl workers` shows what the workers are doing.";
                bar.suspend(|| tell(advice));
            } else if bar.is_hidden() {
                tell(summary(report));
            }
        }
    });
    let report = waiting.await?;
    drop(bar);
    print(&report, form)?;
    Ok(output::exit_status(report.status.is_done()))
}

fn is_idle_without_cause(BatchReport { status, stalls, .. }: &BatchReport) -> bool {
    status.running == 0 && stalls.is_empty() && status.queues.iter().all(|it| it.delayed == 0)
}
