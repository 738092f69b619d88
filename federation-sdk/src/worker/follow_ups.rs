//! Gives a run its services: it sends the follow-ups and joins that a handler publishes.

use std::{future::ready, sync::Arc};

use federation_core::{JobId, QueueName};
use futures_util::FutureExt;

use super::shared::GroupShared;
use crate::{
    error::Error,
    handler::{Child, FollowUps, Joins, Members, NewJoin, Reply, Services},
    ledger::{BatchMessage, JobStore, Lease},
    publish::{Outgoing, PublishConnection, PublishError, PublishOptions},
};

/// What a run of a job from `queue` can ask for.
pub(super) fn services(group: &GroupShared, queue: &QueueName, lease: Option<&Lease>) -> Services {
    let ledger =
        group.store.clone().map(|store| Arc::new(RunLedger { store, lease: lease.cloned() }));
    let (queue, publishing) = (queue.clone(), group.publishing.clone());
    Services {
        follow_ups: Arc::new(RunFollowUps { queue, publishing, ledger: ledger.clone() }),
        checkpoints: group.store.clone().map(|store| store as _),
        joins: ledger.map(|ledger| ledger as _),
        has_row: lease.is_some(),
        report: lease.map(|lease| lease.report.clone()).unwrap_or_default(),
        stopping: group.handle.stopping().clone(),
    }
}

/// The ledger, and the row that the run has claimed in it.
struct RunLedger {
    store: Arc<dyn JobStore>,
    lease: Option<Lease>,
}

/// The follow-ups of one run.
struct RunFollowUps {
    /// The queue that the running job came from.
    queue: QueueName,
    publishing: Arc<PublishConnection>,
    ledger: Option<Arc<RunLedger>>,
}

impl RunFollowUps {
    async fn send(&self, job: &Outgoing) -> Result<(), Error> {
        if let Some(RunLedger { store, lease: Some(lease) }) = self.ledger.as_deref()
            && store.add(lease, job).await?
        {
            return Ok(());
        }
        let mut job = job.clone();
        if job.batch.is_some() && self.ledger.is_some() {
            // The ledger has no row for it, so it must not join a new batch of that name.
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

impl Joins for RunLedger {
    fn add<'a>(&'a self, join: &'a NewJoin) -> Reply<'a, ()> {
        self.store.add_join(self.lease.as_ref(), join)
    }

    fn members(&self, members: Members) -> Reply<'_, Vec<JobId>> {
        match &self.lease {
            Some(lease) => self.store.members(lease, members),
            None => ready(Ok(Vec::new())).boxed(),
        }
    }

    fn read<'a>(&'a self, ids: &'a [JobId]) -> Reply<'a, Vec<Child>> {
        match &self.lease {
            Some(lease) => self.store.children(lease, ids),
            None => ready(Ok(Vec::new())).boxed(),
        }
    }
}
