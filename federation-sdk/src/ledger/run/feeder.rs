//! Sends tickets for ready jobs, with batches and partitions in turn. A queue gets only what
//! its workers will soon take.
//!
//! A row becomes queued before its ticket is published, so no transaction waits for the broker.
//! If the process dies in between, the ticket is lost, and `rescue` sends another.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use federation_core::{
    Priority, QueueName, Reason,
    internal::{error_shape, group_id, uuid_of},
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use uuid::Uuid;

use super::outbound::{Outbound, broken_size_limit};
use crate::{
    amqp::Depth,
    error::Error,
    ledger::state::{BatchId, State, Transition},
    postgres::{Database, Statements, column},
    publish::{PublishConnection, PublishError},
};

const ROUND_JOBS: i64 = 500;
/// Bounds the bodies that are in memory at once.
const ROUND_BYTES: i64 = 16 * 1024 * 1024;
/// A hand-off waits while its queue has this many jobs.
const HAND_OFF_LENGTH: u32 = 1000;
/// A round that sent jobs is followed by another. That mostly finds none, so it lets them start first.
const AFTER_ROUND: Duration = Duration::from_millis(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// What a queue is to be sent.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Wanted {
    Tickets(QueueName),
    DeadCopies(QueueName),
}

pub(in crate::ledger) struct Feeder {
    pub database: Database,
    pub publishing: Arc<PublishConnection>,
    /// Whether tracked jobs are sent as plain ones.
    pub hands_off: bool,
    /// This process's own, which count before the fleet knows of them.
    pub slots: Mutex<HashMap<QueueName, usize>>,
    wanted: Mutex<HashSet<Wanted>>,
    is_wanted: Notify,
    /// Held during a pass over what is wanted.
    passing: tokio::sync::Mutex<()>,
    last_warning: Mutex<Option<Instant>>,
}

/// A row that no claim will follow.
struct Unclaimed<'a> {
    job: &'a Outbound,
    state: State,
    error: Option<String>,
}

impl Feeder {
    pub(in crate::ledger) fn new(database: Database, publishing: Arc<PublishConnection>) -> Self {
        let (slots, wanted, is_wanted, passing, last_warning) = <_>::default();
        Self {
            database,
            publishing,
            hands_off: false,
            slots,
            wanted,
            is_wanted,
            passing,
            last_warning,
        }
    }

    /// Asks [`serve`](Self::serve) to feed `queue`. Asking twice counts once.
    pub(in crate::ledger) fn wake(&self, queue: &QueueName) {
        self.want(Wanted::Tickets(queue.clone()));
    }

    /// Asks [`serve`](Self::serve) to copy the dead jobs of `queue` to its DLQ.
    pub(super) fn wake_for_dead(&self, queue: &QueueName) {
        self.want(Wanted::DeadCopies(queue.clone()));
    }

    fn want(&self, wanted: Wanted) {
        self.wanted.lock().insert(wanted);
        self.is_wanted.notify_one();
    }

    /// Runs until it is dropped. What fails is left to the next poll.
    pub(super) async fn serve(&self) {
        loop {
            let pause = if self.wanted.lock().is_empty() { Duration::MAX } else { AFTER_ROUND };
            let _ = timeout(pause, self.is_wanted.notified()).await;
            self.pass().await;
        }
    }

    /// One round for each queue, so that a busy one does not keep the others waiting.
    pub(super) async fn pass(&self) {
        let _passing = self.passing.lock().await;
        let all = std::mem::take(&mut *self.wanted.lock());
        for wanted in all {
            let has_sent = match &wanted {
                Wanted::Tickets(queue) => self.round(queue, None).await,
                Wanted::DeadCopies(queue) => self.copy_dead(queue).await,
            };
            if self.warn_of(has_sent) == Some(true) {
                self.wanted.lock().insert(wanted);
            }
        }
    }

    /// Fills the windows of one batch. A queue that is missing or full shows in its status.
    pub(in crate::ledger) async fn feed_batch(&self, batch: BatchId) -> Result<(), Error> {
        for queue in self.database.values(sql!("ready_queues").bind(batch.0)).await? {
            if !self.publishing.has_queue(&queue).await? {
                tracing::warn!(%queue, "the batch has jobs for a queue that does not exist");
                continue;
            }
            // Workers may make room as fast as this fills it, and they feed the queue themselves.
            let deadline = Instant::now() + Duration::from_secs(1);
            while self.round(&queue, Some(batch)).await? && Instant::now() < deadline {}
        }
        Ok(())
    }

    /// Returns whether it sent anything, and so whether there may be more.
    async fn round(&self, queue: &QueueName, only: Option<BatchId>) -> Result<bool, Error> {
        // This waits for the broker, so no row is queued while its ticket cannot be sent.
        self.publishing.expect_queue(queue).await?;
        // No claim makes room after a hand-off, so the queue's own length sets the pace.
        let is_short = |depth| matches!(depth, Depth::Counted { ready: ..HAND_OFF_LENGTH, .. });
        if self.hands_off && !is_short(self.publishing.depth(queue).await?) {
            return Ok(false);
        }
        let slots = self.slots.lock().get(queue).copied().unwrap_or_default();
        let send = Transition::Send.statement().bind(queue.as_str()).bind(ROUND_JOBS);
        let send = send.bind(ROUND_BYTES).bind(only.map(|batch| batch.0)).bind(self.hands_off);
        let mut jobs: Vec<Outbound> = self.database.all(send.bind(slots as i64)).await?;
        jobs.sort_unstable_by_key(|job| (job.priority != Priority::High, job.seq));
        let results = join_all(jobs.iter().map(|job| job.publish(&self.publishing, queue))).await;
        let limit = broken_size_limit(&results);
        let unclaimed = jobs.iter().zip(&results).filter_map(|(job, result)| {
            let (state, error) = match (result, limit) {
                (Ok(()), _) if job.is_plain => (State::Sent, None),
                (Ok(()), _) => return None,
                (Err(_), Some(limit)) if job.body.len() > limit => {
                    let error =
                        format!("it is too large: the broker's max_message_size is {limit}");
                    tracing::error!(id = %job.id, %queue, error, "the job is dead");
                    (State::Dead, Some(error))
                }
                (Err(_), _) => (State::Ready, None),
            };
            Some(Unclaimed { job, state, error })
        });
        self.end_sends(&unclaimed.collect::<Vec<_>>(), queue).await?;
        match results.into_iter().find_map(Result::err) {
            Some(PublishError::Rejected { .. }) => Ok(false),
            Some(error) if limit.is_none() => Err(error.into_error()),
            _ => Ok(!jobs.is_empty()),
        }
    }

    /// Returns whether there were any. The rows stay locked until the broker has confirmed their
    /// copies, so that no copy is lost and two processes do not both make one.
    async fn copy_dead(&self, queue: &QueueName) -> Result<bool, Error> {
        // This waits for the broker, so that the transaction need not.
        self.publishing.has_queue(queue).await?;
        let transaction = self.database.begin().await?;
        let dead = sql!("dead_to_copy").bind(queue.as_str()).bind(ROUND_BYTES);
        let jobs: Vec<Outbound> = transaction.all(dead).await?;
        let results = join_all(jobs.iter().map(|job| job.publish(&self.publishing, queue))).await;
        let limit = broken_size_limit(&results).unwrap_or(usize::MAX);
        let ended =
            jobs.iter().zip(&results).filter(|(job, it)| it.is_ok() || job.body.len() > limit);
        let (batches, ids): (Vec<_>, Vec<_>) =
            ended.map(|(job, _)| (job.batch_id.0, uuid_of(job.id))).unzip();
        transaction.execute(sql!("note_copies").bind(batches).bind(ids)).await?;
        transaction.commit().await?;
        results.into_iter().collect::<Result<(), _>>().map_err(PublishError::into_error)?;
        Ok(!jobs.is_empty())
    }

    async fn end_sends(&self, jobs: &[Unclaimed<'_>], queue: &QueueName) -> Result<(), Error> {
        if jobs.is_empty() {
            return Ok(());
        }
        let cause = |error| group_id(queue.as_str(), Reason::Oversized, &error_shape(error));
        let end = Transition::EndSend
            .statement()
            .bind(column(jobs, |it| it.job.batch_id.0))
            .bind(column(jobs, |it| uuid_of(it.job.id)))
            .bind(column(jobs, |it| it.job.epoch))
            .bind(column(jobs, |it| it.state.name()))
            .bind(column(jobs, |it| it.error.as_deref()))
            .bind(column(jobs, |it| it.error.as_deref().map(cause)));
        self.database.execute(end).await
    }

    /// Whatever fails in the background is tried again, so an outage is logged only once a minute.
    pub(super) fn warn_of<T>(&self, result: Result<T, Error>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let mut last = self.last_warning.lock();
        if last.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            tracing::warn!(%error, "the ledger's upkeep failed, and will try again");
            *last = Some(Instant::now());
        }
        None
    }
}

/// Decides those last steps that wait no longer, and wakes the feeder for them. Call it after a
/// member's outcome is committed: then the call for the last member sees them all.
pub(in crate::ledger) async fn end_joins(
    feeder: &Feeder,
    last_steps: &[(BatchId, Uuid)],
) -> Result<(), Error> {
    if last_steps.is_empty() {
        return Ok(());
    }
    let end = Transition::EndJoin.statement().bind(column(last_steps, |(batch, _)| batch.0));
    let queues = feeder.database.values(end.bind(column(last_steps, |(_, id)| *id))).await?;
    queues.iter().for_each(|queue| feeder.wake(queue));
    Ok(())
}
