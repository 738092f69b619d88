//! What a worker and a replay need of the ledger.
#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

use std::sync::Arc;

use federation_core::{Envelope, JobId, Outcome, QueueName};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{
    amqp::DeliveryState,
    handler::{Checkpoints, Reply, RunReport},
    publish::Outgoing,
};

/// A batch's row. Unlike its name, it is never given to another batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BatchId(pub(super) i64);

/// One queue of one batch, which is what a window limits.
#[derive(Debug, Clone)]
pub(crate) struct BatchQueue {
    pub batch: BatchId,
    pub queue: QueueName,
}

/// A message that names a batch.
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
        let batch = envelope.batch().filter(|name| is_batch_name(name))?.to_owned();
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
}

/// The ledger's answer to a worker that has a message of a batch.
pub(crate) enum Claim {
    /// Run the job. The lease is renewed until the task is dropped.
    Granted(Lease, AbortOnDropHandle<()>),
    /// Another run holds the job's lease, so the message must wait.
    Leased,
    /// Ack it without a run: the job is done, or the ledger sends it in a later epoch.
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

    /// Stores how a run ended, and ends its lease.
    fn record<'a>(&'a self, lease: &'a Lease, outcome: &'a Outcome) -> Reply<'a, ()>;

    /// Adds a follow-up to a batch. False if the batch has been forgotten.
    fn add<'a>(&'a self, batch: BatchId, job: &'a Outgoing) -> Reply<'a, bool>;

    /// Publishes more of a batch's held jobs, if the window has room.
    fn feed<'a>(&'a self, place: &'a BatchQueue) -> Reply<'a, ()>;

    /// Makes dead jobs pending again, after a replay that started at `began` has sent them.
    fn replayed(&self, messages: Vec<BatchMessage>, began: Instant) -> Reply<'_, ()>;

    /// Deletes the checkpoint of a job that is done.
    fn clear_checkpoint(&self, job: JobId) -> Reply<'_, ()>;

    /// As [`clear_checkpoint`](Self::clear_checkpoint), in the background and at best effort.
    fn clear_checkpoint_later(&self, job: JobId);
}
