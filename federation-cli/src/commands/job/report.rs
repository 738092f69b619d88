//! A job's history as text.

use federation_sdk::{Priority, Progress};

use crate::{
    commands::spend,
    ops::headline,
    ops::jobs::{Children, JobEvent, JobHistory, Join, OpenWait, RunLog, WaitingFor},
    output,
    text::{counted, plain, short, time},
};

pub fn text(job: &JobHistory) -> String {
    let mut parts = vec![fields(job), events(&job.events)];
    if job.steps.iter().any(|it| it.step.is_some()) {
        parts.push(spend::table(&job.steps));
    }
    if job.children.total > 0 {
        let mut lines = vec![format!("children    {}", counts(&job.children))];
        list(&job.children, 1, &mut lines);
        parts.push(lines.join("\n"));
    }
    parts.extend(job.joins.iter().map(join));
    parts.join("\n\n")
}

/// What a pending job waits for.
pub fn obstacle(job: &JobHistory) -> Option<String> {
    let queue = &job.queue;
    Some(match job.waiting_for? {
        WaitingFor::Time => format!("its time, {}", time(job.run_at?.into())),
        WaitingFor::Sleep | WaitingFor::Signal => {
            job.waits.iter().map(wait).collect::<Vec<_>>().join(", or ")
        }
        WaitingFor::Join => match job.joins.first().map_or(0, |join| join.dead) {
            0 => "the jobs of its join".into(),
            dead => format!("a replay of {} in its join", counted(dead, "dead job")),
        },
        WaitingFor::Parent => "its parent, a plain job, to succeed; it may be in the DLQ".into(),
        WaitingFor::Pilot => "its batch to go on after its pilot".into(),
        WaitingFor::Resume => "its batch to be resumed".into(),
        WaitingFor::Turn => {
            format!("its turn under the caps of {queue}, which `fedctl limit list` shows")
        }
        WaitingFor::Success => {
            format!("a success in {queue}, where all recent runs of its batch have failed")
        }
        WaitingFor::Sending => {
            format!(
                "a worker with the database or `fedctl relay` to send it, once {queue} exists and has room"
            )
        }
        WaitingFor::Worker => format!("a free worker of {queue} that is not paused or holding"),
    })
}

fn wait(OpenWait { name, is_sleep, until, .. }: &OpenWait) -> String {
    let until = until.map(|at| format!(" until {}", time(at.into()))).unwrap_or_default();
    format!("{} {name:?}{until}", if *is_sleep { "the end of sleep" } else { "signal" })
}

pub fn log(RunLog { attempt, outcome, ended_at, log, .. }: &RunLog) -> String {
    // The output escapes every control character, and these two are common in a log.
    let text = log.replace("\r\n", "\n").replace('\t', "    ");
    format!("== attempt {attempt}, {outcome} at {}\n{}", time((*ended_at).into()), text.trim_end())
}

fn fields(job: &JobHistory) -> String {
    let reason = job.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    let progress = |Progress { done, total, note, .. }: &Progress| match note {
        Some(note) => format!("{done} of {total}: {note}"),
        None => format!("{done} of {total}"),
    };
    let cancel = job.cancelled_at.map(|at| format!("asked for at {}", time(at.into())));
    let fields = [
        ("id", Some(job.id.to_string())),
        ("batch", job.batch.clone()),
        ("queue", Some(job.queue.clone())),
        ("state", Some(format!("{}{reason}", job.state))),
        ("waits for", obstacle(job)),
        ("cancel", cancel),
        ("key", job.key.clone()),
        ("priority", (job.priority != Priority::Normal).then(|| job.priority.to_string())),
        ("parent", job.parent_id.map(|id| id.to_string())),
        ("last step", job.last_step.map(|id| id.to_string())),
        ("progress", job.progress.as_ref().map(progress)),
        ("cost", (job.cost > 0.0).then(|| job.cost.to_string())),
        ("result", job.result.as_ref().map(|result| result.get().to_owned())),
        ("checkpoint", Some(job.checkpoint.clone().unwrap_or("none".into()))),
        ("body", Some(job.body.clone())),
    ];
    let line =
        |(name, value): (_, Option<String>)| Some(format!("{name:12}{}", short(&value?, 1000)));
    fields.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

fn events(events: &[JobEvent]) -> String {
    let row = |it: &JobEvent| {
        [
            time(it.at.into()),
            it.what.clone(),
            it.attempt.map(|attempt| attempt.to_string()).unwrap_or_default(),
            it.worker.clone().unwrap_or_default(),
            short(it.error.as_deref().unwrap_or_default(), 300),
        ]
    };
    output::table(["TIME", "EVENT", "ATTEMPT", "BY", "ERROR"], events.iter().map(row))
}

fn counts(children: &Children) -> String {
    let Children { done, running, pending, dead, cancelled, .. } = *children;
    let counts = [
        (done, "done"),
        (running, "running"),
        (pending, "pending"),
        (dead, "dead"),
        (cancelled, "cancelled"),
    ];
    let present = counts.into_iter().filter(|(count, _)| *count > 0);
    present.map(|(count, state)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

fn cause(error: Option<&str>) -> String {
    error.map(|error| format!(": {}", short(headline(error), 120))).unwrap_or_default()
}

fn list(children: &Children, depth: usize, lines: &mut Vec<String>) {
    let indent = "  ".repeat(depth);
    for child in &children.listed {
        let mut line = format!("{indent}{}  {}  {}", child.id, plain(&child.queue), child.state);
        if child.is_last_step {
            line += " (last step)";
        }
        if child.children.total > 0 {
            line += &format!(" (children: {})", counts(&child.children));
        }
        lines.push(line + &cause(child.error.as_deref()));
        list(&child.children, depth + 1, lines);
    }
    let more = children.total - children.listed.len() as u64;
    if more > 0 && !children.listed.is_empty() {
        lines.push(format!("{indent}and {more} more"));
    }
}

fn join(Join { last_step, queue, pending, dead, blocked_by, .. }: &Join) -> String {
    let mut text =
        format!("Last step {last_step} in {queue} waits for {}", counted(pending, "pending job"));
    if *dead == 0 {
        return text + ".";
    }
    text += &format!(", and is blocked by {}:", counted(dead, "dead job"));
    for job in blocked_by {
        text += &format!("\n  {}  {}{}", job.id, job.queue, cause(job.error.as_deref()));
    }
    text + "\nIt goes on once they are replayed, with `fedctl replay-dlq`, and succeed."
}
