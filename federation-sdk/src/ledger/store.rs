//! What a worker and a replay need of the ledger.
#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

use std::sync::Arc;

use federation_core::{Envelope, JobId, Outcome, QueueName, internal::ledger_batch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{
    amqp::DeliveryState,
    error::Error,
    handler::{Checkpoints, Child, Members, NewJoin, Reply, RunReport},
    publish::Outgoing,
};

/// A batch's row. Unlike its name, it is never given to another batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BatchId(pub(super) i64);

impl BatchId {
    /// The reserved batch whose rows are the tracked jobs.
    pub(super) const TRACKED: Self = Self(0);
}

/// One queue of one batch, which is what a window limits.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct BatchQueue {
    pub batch: BatchId,
    pub queue: QueueName,
}

impl BatchQueue {
    pub(super) fn of_row((batch, queue): (i64, String)) -> Result<Self, Error> {
        Ok(Self { batch: BatchId(batch), queue: queue.parse()? })
    }
}

/// A message that names a batch, or that is a tracked job.
pub(crate) struct BatchMessage {
    pub(super) batch: String,
    pub(super) envelope: Envelope,
    /// `None` if something other than the ledger published the message.
    pub(super) epoch: Option<u32>,
}

impl BatchMessage {
    /// The epoch of a follow-up that names a batch but is no part of it. The
    /// ledger's epochs start at 1, so such a message can claim nothing.
    pub(crate) const NO_EPOCH: u32 = 0;

    /// `None` unless the envelope names a batch. Another producer may have put any text there.
    pub(crate) fn of(envelope: &Envelope, state: &DeliveryState) -> Option<Self> {
        let batch = ledger_batch(envelope).filter(|name| is_batch_name(name))?.to_owned();
        Some(Self { batch, envelope: envelope.clone(), epoch: state.epoch })
    }
}

pub(super) fn is_batch_name(name: &str) -> bool {
    (1..=200).contains(&name.len()) && !name.contains(char::is_control)
}

/// One run's claim on a job's row.
#[derive(Debug, Clone)]
pub(crate) struct Lease {
    pub place: BatchQueue,
    pub report: Arc<RunReport>,
    pub(super) job: JobId,
    pub(super) epoch: i32,
    pub(super) attempt: u32,
    pub(super) run: Uuid,
    /// The queue that delivered the job. An operator may have moved it from its own.
    pub(super) delivered_by: QueueName,
    /// The job's topmost ancestor, or the job itself.
    pub(super) root: Uuid,
    /// The nearest last step that waits for the job and its descendants.
    pub(super) join: Option<Uuid>,
    /// The last step that waits for the whole batch.
    pub(super) last_of_batch: Option<Uuid>,
}

/// A lease is renewed until this is dropped.
pub(crate) struct Renewal {
    pub(super) _lease: Arc<Lease>,
}

/// What the ledger made of an outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recorded {
    AsGiven,
    /// The job is cancelled, so it is neither retried nor parked.
    Cancelled,
}

/// The ledger's answer to a worker that has a message of a batch.
pub(crate) enum Claim {
    /// Run the job.
    Granted(Box<Lease>),
    /// Another run holds the job's lease, so the message must wait.
    Leased,
    /// Ack it without a run: the job has ended, or the ledger sends it in a later epoch.
    Superseded(BatchQueue),
    /// It belongs to no batch in the ledger, so it runs as a plain job.
    Outside,
}

pub(crate) trait JobStore: Checkpoints {
    /// Asks whether a message that `queue` delivered may run.
    fn claim<'a>(
        &'a self,
        message: &'a BatchMessage,
        queue: &'a QueueName,
        state: &'a DeliveryState,
    ) -> Reply<'a, Claim>;

    /// Keeps a lease, stores its run's progress and cost, and passes on a cancel.
    fn renew(&self, lease: &Lease) -> Renewal;

    /// Stores how a run ended, ends its lease, and sends any last step that waited for it.
    fn record<'a>(&'a self, lease: &'a Lease, outcome: &'a Outcome) -> Reply<'a, Recorded>;

    /// Adds and feeds a follow-up of the job that `lease` has claimed. False if the ledger
    /// does not take it, as when the batch has been forgotten.
    fn add<'a>(&'a self, lease: &'a Lease, job: &'a Outgoing) -> Reply<'a, bool>;

    /// Adds and feeds a join. `lease` is `None` if the parent is a plain job.
    fn add_join<'a>(&'a self, lease: Option<&'a Lease>, join: &'a NewJoin) -> Reply<'a, ()>;

    /// The ids of jobs that the last step in `lease` waited for.
    fn members<'a>(&'a self, lease: &'a Lease, members: Members) -> Reply<'a, Vec<JobId>>;

    /// Reads the first of those jobs, as many as fit a limit in bytes.
    fn children<'a>(&'a self, lease: &'a Lease, ids: &'a [JobId]) -> Reply<'a, Vec<Child>>;

    /// Publishes more held jobs after one has left the window, if there is room.
    fn refill<'a>(&'a self, place: &'a BatchQueue) -> Reply<'a, ()>;

    /// Does the upkeep of `queues` until the task is dropped.
    fn start_upkeep(&self, queues: Vec<QueueName>) -> AbortOnDropHandle<()>;

    /// Makes dead jobs pending again, after a replay that started at `began` has sent them.
    fn replayed(&self, messages: Vec<BatchMessage>, began: Instant) -> Reply<'_, ()>;

    /// Deletes the checkpoint of a job that is done.
    fn clear_checkpoint(&self, job: JobId) -> Reply<'_, ()>;

    /// As [`clear_checkpoint`](Self::clear_checkpoint), in the background and at best effort.
    fn clear_checkpoint_later(&self, job: JobId);
}
