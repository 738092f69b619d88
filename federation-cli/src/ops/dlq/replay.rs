//! Sends dead jobs back to their queues, or says what that would do.

use std::{collections::BTreeMap, num::NonZeroU32, ops::ControlFlow};

use anyhow::Result;
use federation_sdk::{
    Config, DeadJob, DeadLetters, Error, JobId, PublishError, QueueName,
    internal::{Counter, Depth, edit_on_replay, stop_pass_on},
};

use super::{Assignment, FieldChanges, Map, Selection, browse, edit::edit};
use crate::{
    ops::activity::{self, Actor, NewActivity},
    text::{counted, known},
};

pub struct Replayed {
    pub by_queue: BTreeMap<String, u64>,
    /// For each cause that kept jobs in the dead-letter queue: how many, and one of them.
    pub kept: BTreeMap<String, (u64, JobId)>,
    /// The same for the ledger's jobs that needed no run, and whose copies were removed.
    pub needless: BTreeMap<String, (u64, JobId)>,
    /// What each assignment did to the replayed jobs.
    pub changes: Vec<FieldChanges>,
    /// What ended the pass before it had covered every job.
    pub error: Option<Error>,
}

impl Replayed {
    fn new(assignments: &[Assignment]) -> Self {
        let changes = assignments.iter().map(FieldChanges::none).collect();
        Self {
            by_queue: BTreeMap::new(),
            kept: BTreeMap::new(),
            needless: BTreeMap::new(),
            changes,
            error: None,
        }
    }

    fn count(&mut self, job: &DeadJob, assignments: &[Assignment], result: Result<(), String>) {
        if let Err(cause) = result {
            self.kept.entry(cause).or_insert((0, job.id())).0 += 1;
            return;
        }
        *self.by_queue.entry(known(job.queue())).or_default() += 1;
        if !assignments.is_empty()
            && let Ok(edit) = edit(job, assignments)
        {
            let fields = self.changes.iter_mut().zip(edit.before);
            fields.for_each(|(changes, before)| changes.count(job.id(), before));
        }
    }
}

pub enum ReplayProgress {
    /// The pass covers this many jobs, selected or not.
    Began(usize),
    /// One more of them has been dealt with.
    Advanced,
}

/// Replays the selected jobs, at most `rate` a second, with `assignments` or `map` applied to their
/// payloads. It ends early once `stop` resolves.
pub async fn replay(
    config: &Config,
    selection: &Selection,
    assignments: &[Assignment],
    map: Option<&Map>,
    rate: Option<NonZeroU32>,
    stop: impl Future<Output = ()> + Send,
    progress: impl Fn(ReplayProgress) + Sync,
) -> Result<Replayed> {
    let pass = DeadLetters::open(config, &selection.domain).await?;
    let pass = rate.into_iter().fold(pass, DeadLetters::with_rate);
    progress(ReplayProgress::Began(pass.total()));
    let pass = pass.with_filter(|job| {
        let is_selected = selection.matches(job);
        if !is_selected {
            progress(ReplayProgress::Advanced);
        }
        is_selected
    });
    let pass = match (assignments, map) {
        (_, Some(map)) => edit_on_replay(pass, |job| map.apply(job)),
        ([], None) => pass,
        _ => edit_on_replay(pass, |job| Ok(edit(job, assignments)?.envelope)),
    };
    let mut replayed = Replayed::new(assignments);
    let replaying = stop_pass_on(selection.narrow(pass), stop).replay(|job, result| {
        progress(ReplayProgress::Advanced);
        match result {
            Err(PublishError::Needless { cause, .. }) => {
                replayed.needless.entry(cause).or_insert((0, job.id())).0 += 1
            }
            result => replayed.count(job, assignments, result.map_err(why_kept)),
        }
    });
    let error = replaying.await.err();
    Ok(Replayed { error, ..replayed })
}

/// Why a job stays in the dead-letter queue.
pub(super) fn why_kept(error: PublishError) -> String {
    match error {
        PublishError::Invalid { cause, .. } => cause,
        error => error.to_string(),
    }
}

/// Puts a replay that sent any job on record. It names the fields that were set, but not
/// their values, which are part of the payloads.
pub async fn record_replay(
    config: &Config,
    actor: &Actor,
    selection: &Selection,
    replayed: &Replayed,
) -> Result<()> {
    let jobs: u64 = replayed.by_queue.values().sum();
    if jobs == 0 {
        return Ok(());
    }
    let fields = replayed.changes.iter().map(|changes| format!(", set {}", changes.field));
    let detail = counted(jobs, "job") + &fields.collect::<String>();
    let (subject, detail) = (selection.domain.as_str(), Some(detail.as_str()));
    let replay = NewActivity { action: "replay-dlq", subject, reason: None, detail };
    activity::record(config, actor, replay).await
}

/// What a replay would do. Changes nothing.
pub async fn dry_run(
    config: &Config,
    selection: &Selection,
    assignments: &[Assignment],
    map: Option<&Map>,
) -> Result<Replayed> {
    // Each queue has a count of its own, since only later is it known which queues exist.
    let mut found = BTreeMap::new();
    let browsing = browse(config, selection, |job| {
        let queue = job.queue().and_then(|name| name.parse::<QueueName>().ok());
        let edited = match (assignments, map) {
            (_, Some(map)) => map.apply(job).map(drop),
            ([], None) => Ok(()),
            _ => edit(job, assignments).map(drop),
        };
        let (_, counts) = found.entry(queue).or_insert((job.id(), Replayed::new(assignments)));
        counts.count(job, assignments, edited);
        Ok(ControlFlow::Continue(()))
    });
    browsing.await?;
    let (counter, mut replayed) = (Counter::connect(config).await?, Replayed::new(assignments));
    for (queue, (sample, Replayed { by_queue, mut kept, changes, .. })) in found {
        let refusal = match queue {
            Some(queue) if counter.depth(queue.as_str()).await? != Depth::Missing => None,
            Some(queue) => Some(format!("queue {queue} does not exist")),
            None => Some("it does not say where it failed".to_owned()),
        };
        match refusal {
            Some(cause) => {
                kept.extend(by_queue.values().map(|count| (cause.clone(), (*count, sample))))
            }
            None => {
                replayed.by_queue.extend(by_queue);
                replayed.changes.iter_mut().zip(changes).for_each(|(all, more)| all.add(more));
            }
        }
        for (cause, (count, id)) in kept {
            replayed.kept.entry(cause).or_insert((0, id)).0 += count;
        }
    }
    Ok(replayed)
}
