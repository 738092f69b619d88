//! What a worker and a replay need of the ledger.
#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

use std::{sync::Arc, time::Duration};

use federation_core::{
    Envelope, JobId, Outcome, QueueName,
    internal::{TRACKED_BATCH, ledger_batch},
};
use futures_util::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    amqp::DeliveryState,
    handler::{Checkpoints, Joins, Reply, RunReport, Steps},
    publish::{Outgoing, PublishOptions},
};

/// A message that may stand for a row of the ledger.
#[derive(Clone, Copy)]
pub(crate) struct Ticket<'a> {
    pub(super) batch: &'a str,
    pub(super) envelope: &'a Envelope,
    pub(super) state: &'a DeliveryState,
}

impl<'a> Ticket<'a> {
    /// The epoch of a plain job whose envelope names a batch. No row has it.
    pub(crate) const PLAIN_EPOCH: i64 = 0;

    /// `None` unless the envelope names a batch. Another producer may have put any text there.
    pub(crate) fn of(envelope: &'a Envelope, state: &'a DeliveryState) -> Option<Self> {
        let batch = ledger_batch(envelope).filter(|name| is_batch_name(name))?;
        (state.epoch != Some(Self::PLAIN_EPOCH)).then_some(Self { batch, envelope, state })
    }

    /// Whether a ledger has certainly sent it, so that nobody may run it without that ledger.
    /// Under schema 5, a tracked job could be sent to workers that have no database.
    pub(crate) fn needs_ledger(&self) -> bool {
        self.state.stamp.is_some() || self.state.epoch.is_some() && self.batch != TRACKED_BATCH
    }
}

pub(super) fn is_batch_name(name: &str) -> bool {
    (1..=200).contains(&name.len()) && !name.contains(char::is_control)
}

/// The ledger's answer to a worker that has a ticket.
pub(crate) enum Claim {
    /// Run the job, as this attempt.
    Granted(Arc<dyn RunStore>, u32),
    /// Another run or a transaction has the row, so the ticket must come back after this wait.
    Busy(Duration),
    /// Ack it without a run. The row has ended, or has another ticket.
    Void,
    /// Another ledger sent it.
    Foreign,
    /// It has no row that it could run as, for this reason.
    Orphaned(&'static str),
    /// It only names a batch, and is a plain job.
    Plain,
}

/// What the ledger made of an outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recorded {
    AsGiven,
    /// The job is cancelled, so it is neither retried nor parked.
    Cancelled,
}

/// What came of a request to run a job again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restarted {
    /// The ledger runs it again.
    Yes,
    /// It is no job of a ledger, so its message is to be published.
    Plain,
    /// There is nothing to run, for this reason.
    Needless(&'static str),
    /// It must not run now, for this reason.
    Refused(&'static str),
}

/// A queue that this process works on.
pub(crate) struct WorkedQueue {
    pub name: QueueName,
    pub slots: usize,
    /// Whether a slot would take a ticket now, if the broker had one.
    pub has_idle_slot: Box<dyn Fn() -> bool + Send + Sync>,
}

pub(crate) trait JobStore: Send + Sync {
    /// Asks whether a ticket that `queue` delivered may run.
    fn claim<'a>(&'a self, ticket: Ticket<'a>, queue: &'a QueueName) -> Reply<'a, Claim>;

    /// Keeps a ticket that must wait before its claim from counting as lost. It never returns.
    fn keep_ticket<'a>(&'a self, ticket: Ticket<'a>) -> BoxFuture<'a, std::convert::Infallible>;

    /// The steps, checkpoints and joins of one run of a plain job.
    fn plain_run(&self, job: JobId, queue: &QueueName) -> Arc<dyn RunStore>;

    /// Does the upkeep of `queues` until the task is dropped.
    fn start_upkeep(&self, queues: Vec<WorkedQueue>) -> AbortOnDropHandle<()>;

    /// Runs a job again in `queue`, with the ticket's body.
    fn restart<'a>(
        &'a self,
        ticket: Ticket<'a>,
        queue: &'a QueueName,
        delay: Duration,
    ) -> Reply<'a, Restarted>;

    /// Deletes the steps and checkpoints of plain jobs that will never run again.
    fn forget_plain<'a>(&'a self, jobs: &'a [JobId]) -> Reply<'a, ()>;

    /// Writes the outcomes and sends the tickets that are still in hand, within a few seconds.
    fn flush(&self) -> BoxFuture<'_, ()>;
}

/// The ledger as one run sees it. A claimed row's lease is renewed until its outcome is recorded.
pub(crate) trait RunStore: Checkpoints + Joins {
    fn has_row(&self) -> bool;

    /// In a rerun, the batch from whose name its jobs take their ids.
    fn origin(&self) -> Option<String>;

    fn report(&self) -> &Arc<RunReport>;

    fn steps(&self) -> Arc<dyn Steps>;

    /// Until its ack, a plain job may come back and need its steps.
    fn acked(&self, outcome: &Outcome);

    /// Adds a follow-up, for a run that has a row.
    fn add_follow_up<'a>(&'a self, job: &'a Outgoing, options: &'a PublishOptions)
    -> Reply<'a, ()>;

    /// Stores how the run ended. `wait` is how long the job waits before its next run.
    fn record<'a>(&'a self, outcome: &'a Outcome, wait: Duration) -> Reply<'a, Recorded>;
}
