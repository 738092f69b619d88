//! Sends dead jobs back to their queues, or says what that would do.

use std::{collections::BTreeMap, num::NonZeroU32, ops::ControlFlow};

use anyhow::Result;
use federation_sdk::{
    Config, DeadLetters, Error, JobId, QueueName,
    internal::{Counter, Depth, stop_pass_on},
};

use super::{Selection, browse};
use crate::text::known;

#[derive(Default)]
pub struct Replayed {
    pub by_queue: BTreeMap<String, u64>,
    /// For each cause that kept jobs in the dead-letter queue: how many, and one of them.
    pub kept: BTreeMap<String, (u64, JobId)>,
    /// What ended the pass before it had covered every job.
    pub error: Option<Error>,
}

pub enum ReplayProgress {
    /// The pass covers this many jobs, selected or not.
    Began(usize),
    /// One more of them has been dealt with.
    Advanced,
}

/// Replays the selected jobs, at most `rate` a second. It ends early once `stop` resolves.
pub async fn replay(
    config: &Config,
    selection: &Selection,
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
    let mut replayed = Replayed::default();
    let replaying = stop_pass_on(selection.narrow(pass), stop).replay(|job, result| {
        progress(ReplayProgress::Advanced);
        match result {
            Ok(()) => *replayed.by_queue.entry(known(job.queue())).or_default() += 1,
            Err(error) => replayed.kept.entry(error.to_string()).or_insert((0, job.id())).0 += 1,
        }
    });
    let error = replaying.await.err();
    Ok(Replayed { error, ..replayed })
}

/// What a replay would do. Changes nothing.
pub async fn dry_run(config: &Config, selection: &Selection) -> Result<Replayed> {
    let mut found = BTreeMap::new();
    let browsing = browse(config, selection, |job| {
        let queue = job.queue().and_then(|name| name.parse::<QueueName>().ok());
        found.entry(queue).or_insert((0, job.id())).0 += 1;
        Ok(ControlFlow::Continue(()))
    });
    browsing.await?;
    let (counter, mut replayed) = (Counter::connect(config).await?, Replayed::default());
    for (queue, (count, id)) in found {
        let cause = match queue {
            Some(queue) if counter.depth(queue.as_str()).await? != Depth::Missing => {
                replayed.by_queue.insert(queue.to_string(), count);
                continue;
            }
            Some(queue) => format!("queue {queue} does not exist"),
            None => "it does not say where it failed".to_owned(),
        };
        replayed.kept.insert(cause, (count, id));
    }
    Ok(replayed)
}
