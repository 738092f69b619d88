//! `fedctl replay-dlq`: sends dead jobs back to their queues.

use std::{num::NonZeroU32, process::ExitCode};

use anyhow::{Result, ensure};
use federation_sdk::{Config, Telemetry};
use serde_json::json;

use super::{interrupt::Interrupt, selection::SelectionArgs};
use crate::{
    commands::actor,
    ops::dlq::{
        self, Assignment, FieldChanges, Map, MapChanges, ReplayProgress, Replayed, Selection,
    },
    output::{self, Form, tell},
    text::{counted, plain, short},
};

/// Send dead jobs back to the queue where each failed, with fresh attempts
///
/// A run covers only the jobs that were there when it began. A job whose queue is unknown, missing
/// or full stays, and is reported. Ctrl-C ends the run once the jobs in flight are settled.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fedctl replay-dlq ocr --group 5f1c9a2e --rate 20
  fedctl replay-dlq ocr --error 'no such language' --set language=eng --dry-run
  fedctl replay-dlq ocr --map 'jq \".path |= ascii_downcase\"' --dry-run")]
pub struct Replay {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Set a field of each payload (repeatable). VALUE is read as JSON if it is JSON, and
    /// else as text. Dots lead into objects and arrays: options.language=eng
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<Assignment>,
    /// Pass each payload through this shell command, which reads it as JSON and prints the new one.
    /// A job stays as it is if the command fails, prints no payload or takes over a minute
    #[arg(long, value_name = "CMD", conflicts_with = "set")]
    map: Option<String>,
    /// Show what would be replayed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// At most this many jobs a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
}

impl Replay {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let (config, selection) =
            (actor::current().sign(&Config::from_env()?), Selection::from(self.selection));
        let (interrupt, map) = (Interrupt::default(), self.map.as_deref().map(Map::new));
        let summary = match self.dry_run {
            true => dlq::dry_run(&config, &selection, &self.set, map.as_ref()).await?,
            false => {
                replay(&config, &selection, &self.set, map.as_ref(), self.rate, &interrupt).await?
            }
        };
        let replayed: u64 = summary.by_queue.values().sum();
        let kept: u64 = summary.kept.values().map(|(count, _)| count).sum();
        let verb = if self.dry_run { "Would replay" } else { "Replayed" };
        let mut text =
            format!("{verb} {} from {}.", counted(replayed, "job"), selection.domain.dlq());
        for (queue, count) in &summary.by_queue {
            text += &format!("\n  {count} to {queue}");
        }
        for changes in summary.changes.iter().filter(|_| replayed > 0) {
            text += &format!("\n{}", describe(changes));
        }
        let mapped = map.map(|map| map.changes());
        if let Some(MapChanges { changed, unchanged, samples }) = &mapped {
            text += &format!(
                "\nThe command changed {}, and left {unchanged} the same.",
                counted(changed, "payload")
            );
            text.extend(
                samples
                    .iter()
                    .map(|it| format!("\n  {}: {} → {}", it.id, plain(&it.was), plain(&it.is))),
            );
        }
        for (cause, (count, id)) in &summary.kept {
            text += &format!(
                "\nLeft {} in the DLQ, such as {id}: {}",
                counted(count, "job"),
                plain(cause)
            );
        }
        for (cause, (count, id)) in &summary.needless {
            text += &format!(
                "\nRemoved {} from the DLQ without a run, such as {id}: {cause}",
                counted(count, "job")
            );
        }
        let [causes, removed] =
            [&summary.kept, &summary.needless].map(|causes| {
                Vec::from_iter(causes.iter().map(
                    |(cause, (count, id))| json!({"cause": cause, "count": count, "sample": id}),
                ))
            });
        let value = json!({
            "dry_run": self.dry_run, "replayed": replayed, "queues": summary.by_queue,
            "kept": kept, "kept_causes": causes, "removed": removed, "set": summary.changes, "map": mapped,
            "is_complete": summary.error.is_none() && !interrupt.cut_short(),
        });
        form.print(&value, text)?;
        // A replay needs no database, so one that is down does not fail it.
        if !self.dry_run
            && let Err(error) =
                dlq::record_replay(&config, &actor::current(), &selection, &summary).await
        {
            tell(format!("warning: {error:#}"));
        }
        summary.error.map_or(Ok(()), Err)?;
        ensure!(
            !interrupt.cut_short(),
            "interrupted: the other jobs stay, so run it again to go on"
        );
        let is_missing = replayed == 0 && !selection.ids.is_empty();
        Ok(output::exit_status(kept == 0 && !is_missing))
    }
}

fn describe(changes: &FieldChanges) -> String {
    let FieldChanges { field, value, changed, added, unchanged, sample } = changes;
    let was = sample.as_ref().map(|it| format!(" (such as {} in {})", short(&it.was, 60), it.id));
    format!(
        "{} = {}: {changed} had another value{}, {added} lacked the field, {unchanged} had this value.",
        plain(field),
        short(value.get(), 60),
        was.unwrap_or_default(),
    )
}

async fn replay(
    config: &Config,
    selection: &Selection,
    assignments: &[Assignment],
    map: Option<&Map>,
    rate: Option<NonZeroU32>,
    interrupt: &Interrupt,
) -> Result<Replayed> {
    let bar = output::progress("replaying", 0);
    let replaying =
        dlq::replay(config, selection, assignments, map, rate, interrupt.stop(), |progress| {
            match progress {
                ReplayProgress::Began(total) => bar.set_length(total as u64),
                ReplayProgress::Advanced => bar.inc(1),
            }
        });
    let on_signal = || bar.suspend(|| tell("Settling the jobs in flight. Ctrl-C again gives up."));
    interrupt.run(replaying, on_signal).await
}
