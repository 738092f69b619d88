use std::{collections::BTreeMap, num::NonZeroU32, ops::ControlFlow, process::ExitCode};

use anyhow::{Result, anyhow};
use federation_sdk::{
    Config, DeadJob, DeadLetters, JobId, QueueName, Telemetry,
    internal::{Counter, Depth},
};
use serde_json::json;

use crate::{
    interrupt::Interrupt,
    output::{self, Form, counted, known, plain, tell},
    selection::Selection,
};

/// Send dead jobs back to the queue where each failed, with fresh attempts
///
/// A run covers only the jobs that were there when it began. A job whose queue
/// is unknown, missing or full stays, and is reported. Ctrl-C ends the run once
/// the jobs in flight are settled.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl replay-dlq ocr --group 5f1c9a2e --rate 20")]
pub struct Replay {
    #[command(flatten)]
    selection: Selection,
    /// Show what would be replayed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// At most this many jobs a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
}

#[derive(Default)]
struct Summary {
    by_queue: BTreeMap<String, u64>,
    /// By cause: how many stay, and one of them.
    kept: BTreeMap<String, (u64, JobId)>,
    /// Why the run ended before it had covered every job.
    stopped: Option<anyhow::Error>,
}

impl Summary {
    fn add(&mut self, job: &DeadJob, result: Result<(), String>) {
        match result {
            Ok(()) => *self.by_queue.entry(known(job.queue())).or_default() += 1,
            Err(cause) => self.kept.entry(cause).or_insert((0, job.id())).0 += 1,
        }
    }
}

impl Replay {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let summary = if self.dry_run { self.rehearse().await? } else { self.replay().await? };
        let replayed: u64 = summary.by_queue.values().sum();
        let kept: u64 = summary.kept.values().map(|(count, _)| count).sum();
        let verb = if self.dry_run { "Would replay" } else { "Replayed" };
        let mut text =
            format!("{verb} {} from {}.", counted(replayed, "job"), self.selection.domain.dlq());
        for (queue, count) in &summary.by_queue {
            text += &format!("\n  {count} to {queue}");
        }
        for (cause, (count, id)) in &summary.kept {
            text += &format!(
                "\nLeft {} in the DLQ, such as {id}: {}",
                counted(count, "job"),
                plain(cause)
            );
        }
        let causes = summary
            .kept
            .iter()
            .map(|(cause, (count, id))| json!({"cause": cause, "count": count, "sample": id}));
        let value = json!({
            "dry_run": self.dry_run, "replayed": replayed, "queues": summary.by_queue,
            "kept": kept, "kept_causes": causes.collect::<Vec<_>>(),
            "complete": summary.stopped.is_none(),
        });
        form.print(&value, text)?;
        if let Some(cause) = summary.stopped {
            return Err(cause);
        }
        let is_missing = replayed == 0 && !self.selection.id.is_empty();
        Ok(output::exit_status(kept == 0 && !is_missing))
    }

    async fn replay(&self) -> Result<Summary> {
        let interrupt = Interrupt::default();
        let mut pass = DeadLetters::open(&Config::from_env()?, &self.selection.domain).await?;
        if let Some(rate) = self.rate {
            pass = pass.with_rate(rate);
        }
        let bar = output::progress("replaying", pass.total() as u64);
        let pass = pass.with_filter(|job| {
            let is_selected = self.selection.matches(job);
            bar.inc((!is_selected).into());
            is_selected
        });
        let mut summary = Summary::default();
        let replaying = interrupt.attach(self.selection.narrow(pass)).replay(|job, result| {
            bar.inc(1);
            summary.add(job, result.map_err(|error| error.to_string()));
        });
        let on_signal =
            || bar.suspend(|| tell("Settling the jobs in flight. Ctrl-C again gives up."));
        let interrupted = || anyhow!("interrupted: the other jobs stay, so run it again to go on");
        summary.stopped = match interrupt.run(replaying, on_signal).await {
            Ok(_) => interrupt.cut_short().then(interrupted),
            Err(error) => Some(error),
        };
        Ok(summary)
    }

    async fn rehearse(&self) -> Result<Summary> {
        let mut found = BTreeMap::new();
        let browsing = self.selection.browse(|job| {
            let queue = job.queue().and_then(|name| name.parse::<QueueName>().ok());
            found.entry(queue).or_insert((0, job.id())).0 += 1;
            Ok(ControlFlow::Continue(()))
        });
        browsing.await?;
        let (counter, mut summary) =
            (Counter::connect(&Config::from_env()?).await?, Summary::default());
        for (queue, (count, id)) in found {
            let cause = match queue {
                Some(queue) if counter.depth(queue.as_str()).await? != Depth::Missing => {
                    summary.by_queue.insert(queue.to_string(), count);
                    continue;
                }
                Some(queue) => format!("queue {queue} does not exist"),
                None => "it does not say where it failed".to_owned(),
            };
            summary.kept.insert(cause, (count, id));
        }
        Ok(summary)
    }
}
