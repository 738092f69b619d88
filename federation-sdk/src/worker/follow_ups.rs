//! Gives a run its services: it sends the follow-ups that a handler publishes.

use std::sync::Arc;

use federation_core::QueueName;

use super::shared::QueueShared;
use crate::{
    handler::{FollowUps, Reply, Services},
    ledger::{RunStore, Ticket},
    observe::JobInfo,
    publish::{Outgoing, PublishConnection, PublishError, PublishOptions},
};

/// What a run of `job` can ask for. `ledger` is `None` without a database.
pub(super) fn services(
    QueueShared { group, queue, observer, .. }: &QueueShared,
    job: &JobInfo,
    ledger: Option<&Arc<dyn RunStore>>,
) -> Services {
    let with_row = ledger.filter(|ledger| ledger.has_row()).cloned();
    with_row.iter().for_each(|ledger| ledger.report().log.attach(&tracing::Span::current()));
    Services {
        steps: ledger.map(|ledger| ledger.steps()),
        limiter: Some(group.limiter.clone()),
        job: job.clone(),
        observer: observer.clone(),
        has_row: with_row.is_some(),
        origin: ledger.and_then(|ledger| ledger.origin()),
        follow_ups: Arc::new(RunFollowUps {
            queue: queue.clone(),
            publishing: group.publishing.clone(),
            with_row,
        }),
        checkpoints: ledger.map(|ledger| ledger.clone() as _),
        joins: ledger.map(|ledger| ledger.clone() as _),
        report: ledger.map(|ledger| ledger.report().clone()).unwrap_or_default(),
        stopping: group.handle.stopping().clone(),
    }
}

/// The follow-ups of one run.
struct RunFollowUps {
    /// The queue that the running job came from.
    queue: QueueName,
    publishing: Arc<PublishConnection>,
    with_row: Option<Arc<dyn RunStore>>,
}

impl FollowUps for RunFollowUps {
    fn publish<'a>(&'a self, job: &'a Outgoing, options: &'a PublishOptions) -> Reply<'a, ()> {
        if let Some(ledger) = &self.with_row {
            return ledger.add_follow_up(job, options);
        }
        Box::pin(async move {
            let mut job = job.clone();
            // It has no row, whatever batch its parent's envelope names.
            job.state.epoch = job.batch.as_ref().map(|_| Ticket::PLAIN_EPOCH);
            let sent = match job.queue == self.queue {
                // This worker drains that queue, so waiting for room there would never end.
                true => self.publishing.send_or_defer(job.message()).await,
                false => self.publishing.send(&job.message()).await,
            };
            sent.map_err(PublishError::into_error)
        })
    }
}
