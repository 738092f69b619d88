//! `fedctl batch rerun` and `diff`.

use std::num::NonZeroU16;

use anyhow::Result;
use federation_sdk::{
    Config, JobState, QueueName,
    admin::{Change, DiffCounts, Difference},
};
use serde_json::value::RawValue;

use super::{controls::LimitArgs, report::stall_lines};
use crate::{
    commands::actor,
    ops::{batches, headline},
    output::{self, Form, tell},
    text::{counted, plain, shell_word, short},
};

/// A result with more changed fields shows only so many as text.
const SHOWN_FIELDS: usize = 20;

/// Run an ended batch's records again as a new batch, and pay only for the steps that changed
///
/// OLD does not change. NEW has its budget and other limits, unless you give others.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fedctl batch rerun december december-2 --from docs.read --pilot 50"
)]
pub struct Rerun {
    /// The batch that has ended
    old: String,
    /// The new batch
    new: String,
    /// The first stage to run again. Those before it keep their results [default: all run again]
    #[arg(long, value_name = "QUEUE")]
    from: Option<QueueName>,
    /// Run only N records, drawn at random, and then pause with a quote for all
    #[arg(long, value_name = "N")]
    pilot: Option<NonZeroU16>,
    #[command(flatten)]
    limits: LimitArgs,
}

/// Show the jobs whose results differ between a batch and its rerun, field by field
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl batch diff december december-2 --queue docs.assemble")]
pub struct Diff {
    /// The earlier batch
    old: String,
    /// The later batch. Its jobs that have yet to end are only counted
    new: String,
    /// Compare only this stage
    #[arg(long)]
    queue: Option<QueueName>,
}

impl Rerun {
    pub async fn run(self, config: &Config, form: Form) -> Result<()> {
        let Self { old, new, from, pilot, limits } = self;
        let report = batches::rerun(
            config,
            &actor::current(),
            &old,
            &new,
            from.as_ref(),
            limits.with_pilot(pilot),
        )
        .await?;
        let (pending, done) = (report.status.pending, report.status.done);
        let summary = match pending {
            0 => format!(
                "Batch {new} is a rerun of {old} that has ended, with {done} done. To run the \
                 jobs again after a change, give another name."
            ),
            _ => format!(
                "Batch {new} reruns {old}, with {} pending and {done} done. `fedctl batch wait {}` follows it.",
                counted(pending, "job"),
                shell_word(&new),
            ),
        };
        Ok(form.print(&report, [vec![summary], stall_lines(&report)].concat().join("\n"))?)
    }
}

impl Diff {
    pub async fn run(self, config: &Config, form: Form) -> Result<()> {
        let (batch, mut printed) = (batches::open(config, &actor::current(), &self.new)?, Ok(()));
        let comparing = batch.diff(&self.old, self.queue.as_ref(), |difference| {
            printed = form.print(difference, describe(difference));
            if printed.is_err() { std::ops::ControlFlow::Break(()) } else { output::while_read() }
        });
        let DiffCounts { same, changed, new, missing, pending, .. } = comparing.await?;
        printed?;
        let pending = if pending > 0 { format!(", {pending} yet to end") } else { String::new() };
        let counts =
            format!("{same} same, {changed} changed, {new} new, {missing} missing{pending}.");
        match form {
            Form::Text => output::line(counts)?,
            Form::Json if !output::is_closed() => tell(counts),
            Form::Json => {}
        }
        Ok(())
    }
}

fn describe(it: &Difference) -> String {
    let shown =
        |json: Option<&RawValue>| json.map_or("(none)".into(), |it| plain(&short(it.get(), 200)));
    let (word, mut lines) = match it.change {
        Change::New => ("new", vec![shown(Some(&it.new))]),
        Change::Missing => ("missing", vec![shown(Some(&it.old))]),
        _ => ("changed", Vec::new()),
    };
    if let Some((old, new)) = it.old_state.zip(it.new_state).filter(|(old, new)| old != new) {
        lines.push(format!("{old} → {new}"));
    }
    let only = it.old_state.xor(it.new_state).filter(|state| *state != JobState::Done);
    lines.extend(only.map(|state| state.to_string()));
    lines.extend(it.error.as_deref().map(|error| plain(&short(headline(error), 200))));
    for field in it.fields.iter().take(SHOWN_FIELDS) {
        let path =
            if field.path.is_empty() { "result".into() } else { plain(&short(&field.path, 80)) };
        lines.push(format!(
            "{path}: {} → {}",
            shown(field.old.as_deref()),
            shown(field.new.as_deref())
        ));
    }
    lines.extend(
        it.fields.len().checked_sub(SHOWN_FIELDS + 1).map(|more| format!("and {} more", more + 1)),
    );
    format!(
        "{word} {} {} {}\n  {}",
        it.queue,
        it.id,
        plain(&short(it.payload.get(), 60)),
        lines.join("\n  ")
    )
}
