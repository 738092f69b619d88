//! Sends the jobs that a handler publishes.

use std::sync::Arc;

use federation_core::QueueName;
use futures_util::FutureExt;

use super::shared::GroupShared;
use crate::{
    error::Error,
    handler::{FollowUps, Reply, Services},
    ledger::{BatchId, BatchMessage, BatchQueue, JobStore, Lease},
    publish::{Outgoing, PublishConnection, PublishError, PublishOptions},
};

/// What a run of a job from `queue` can ask for.
pub(super) fn services(group: &GroupShared, queue: &QueueName, lease: Option<&Lease>) -> Services {
    let (publishing, store) = (group.publishing.clone(), group.store.clone());
    let batch = lease.map(|lease| lease.place.batch);
    Services {
        follow_ups: Arc::new(RunFollowUps { queue: queue.clone(), batch, publishing, store }),
        checkpoints: group.store.clone().map(|store| store as _),
        joins: None,
        has_row: lease.is_some(),
        report: lease.map(|lease| lease.report.clone()).unwrap_or_default(),
        stopping: group.handle.stopping().clone(),
    }
}

/// The follow-ups of one run.
struct RunFollowUps {
    /// The queue that the running job came from.
    pub queue: QueueName,
    /// The batch whose row the run has claimed.
    pub batch: Option<BatchId>,
    pub publishing: Arc<PublishConnection>,
    pub store: Option<Arc<dyn JobStore>>,
}

impl RunFollowUps {
    async fn send(&self, job: &Outgoing) -> Result<(), Error> {
        if let (Some(store), Some(batch)) = (&self.store, self.batch) {
            // A row for a queue that does not exist would stay pending for good.
            self.publishing.expect_queue(&job.queue).await?;
            if store.add(batch, job).await? {
                return store.feed(&BatchQueue { batch, queue: job.queue.clone() }).await;
            }
        }
        let mut job = job.clone();
        if job.batch.is_some() && self.store.is_some() {
            // The parent is in no batch, so its follow-up must not join a new batch of that name.
            job.state.epoch = Some(BatchMessage::NO_EPOCH);
        }
        let sent = match job.queue == self.queue {
            // This worker drains that queue, so waiting for room there would never end.
            true => self.publishing.send_or_defer(job.message()).await,
            false => self.publishing.send(&job.message()).await,
        };
        sent.map_err(PublishError::into_error)
    }
}

impl FollowUps for RunFollowUps {
    fn publish<'a>(&'a self, job: &'a Outgoing, _: &PublishOptions) -> Reply<'a, ()> {
        self.send(job).boxed()
    }
}
