//! Counts a batch's jobs, groups the dead ones by cause, and estimates what is left.

mod counts;
mod failing;
mod forecast;
mod held_back;
mod pipeline;
mod quote;

use std::time::Duration;

use federation_core::internal::{error_shape, group_id};
use federation_core::{JobId, Reason};
use serde::{Serialize, Serializer};
use serde_json::json;
use std::{cmp::Reverse, collections::BTreeMap};

use self::{
    counts::{Counts, Role},
    forecast::Forecast,
};
pub use self::{held_back::HeldBack, quote::Quote};
use crate::{
    error::Error,
    ledger::{
        Batch, PauseReason,
        settings::{Settings, settings},
        state::{BatchId, State},
    },
    postgres::{Database, Statements, Transaction, row},
};

/// A batch's jobs, counted at one instant. `done + dead + cancelled + pending` is `total`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BatchStatus {
    /// All its jobs, follow-ups included.
    pub total: u64,
    /// Jobs that succeeded.
    pub done: u64,
    /// Jobs that were dead-lettered.
    pub dead: u64,
    /// Jobs that were cancelled, alone or with the batch.
    pub cancelled: u64,
    /// Those of the cancelled jobs that a failed run had asked for, and its retry did not.
    /// The batch is complete without them.
    pub withdrawn: u64,
    /// Jobs that are none of these yet.
    pub pending: u64,
    /// Pending jobs that a worker is running.
    pub running: u64,
    /// Pending jobs that only the ledger has so far.
    pub held: u64,
    /// Pending last steps that a dead job keeps from running.
    pub blocked: u64,
    /// The recent rate, in jobs ended per second. `None` if none has ended in the last day.
    pub rate: Option<f64>,
    /// The dead jobs by cause, the largest group first.
    pub causes: Vec<Cause>,
    /// The counts of each queue, in the order in which work reaches them.
    pub queues: Vec<QueueCounts>,
    /// Submitted records that are done, with all their descendants.
    pub records: u64,
    /// All submitted records.
    pub records_submitted: u64,
    /// Why the batch is paused, if it is.
    pub paused: Option<PauseReason>,
    /// Whether the batch as a whole is cancelled.
    pub is_cancelled: bool,
    /// Whether jobs are pending, and all are last steps that dead jobs hold up.
    pub is_blocked: bool,
    /// The limits that its jobs wait for.
    #[doc(hidden)]
    #[serde(skip)]
    pub held_back: Vec<HeldBack>,
    /// What its runs have cost so far, the failed ones included.
    pub cost: f64,
    /// An estimate of the cost at its end. `None` until a job of each stage has ended, except
    /// that last steps count as free until one has.
    pub projected_cost: Option<f64>,
    /// What its pilot says of the whole batch, while it is paused as [`PauseReason::Pilot`].
    pub quote: Option<Quote>,
    /// The batch that it reruns.
    pub rerun_of: Option<String>,
    /// The batches that rerun it.
    pub reruns: Vec<String>,
    /// The cost at which it pauses itself.
    pub budget: Option<f64>,
    /// The estimate of a step that has paused it, because the rest of its budget is too small.
    #[doc(hidden)]
    #[serde(skip)]
    pub refused_estimate: Option<f64>,
    /// The number of dead jobs at which it pauses itself.
    pub max_dead: Option<u64>,
    #[serde(rename = "seconds_left", serialize_with = "whole_seconds")]
    time_left: Option<Duration>,
}

fn whole_seconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs()).serialize(serializer)
}

impl BatchStatus {
    /// Whether every job that the batch still needs has succeeded.
    pub fn is_done(&self) -> bool {
        self.done + self.withdrawn == self.total && !self.is_cancelled
    }

    /// The time that its jobs need at the present rates, with their delays and the follow-ups
    /// that they are likely to make. `None` while it is paused or blocked, and until a job of
    /// each stage has ended.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }
}

/// A batch's jobs in one queue, counted as in [`BatchStatus`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueCounts {
    /// The work queue.
    pub queue: String,
    /// The jobs that it has had so far.
    pub total: u64,
    /// Jobs that succeeded.
    pub done: u64,
    /// Jobs that were dead-lettered.
    pub dead: u64,
    /// Jobs that were cancelled.
    pub cancelled: u64,
    /// Jobs that are none of these yet.
    pub pending: u64,
    /// Pending jobs that a worker is running.
    pub running: u64,
    /// Pending last steps that wait for other jobs.
    pub joining: u64,
    /// Pending jobs that wait for a delay, a retry, a sleep or a signal.
    pub delayed: u64,
    /// Those of the delayed jobs that wait for a signal.
    pub awaiting_signal: u64,
    /// Those that have failed, and wait for their next attempt.
    pub retrying: u64,
    /// Whether jobs are pending, and all its recent runs have failed. It then gets only a trickle of new jobs.
    pub is_failing: bool,
    /// A recent error, if it is failing or has jobs that wait to retry.
    pub error: Option<String>,
    /// Those of the delayed jobs that wait for the end of a pilot.
    #[doc(hidden)]
    #[serde(skip)]
    pub awaiting_pilot: u64,
}

row! {
    /// Dead jobs that failed alike.
    #[derive(Debug, Clone, PartialEq, Eq)]
    #[non_exhaustive]
    pub struct Cause {
        /// The id that [`DeadJob::group`](crate::DeadJob::group) gives these jobs.
        pub group: String,
        /// Where they failed.
        pub queue: String,
        /// The kind of failure.
        pub reason: Reason,
        /// How many they are.
        pub count: u64,
        /// One of them.
        pub sample: JobId,
        /// That one's error.
        pub error: String,
    } + {
        /// The ids in its jobs' rows. Another release may have grouped their errors more finely.
        pub(in crate::ledger) stored_as: Vec<String>,
    }
}

/// The form that `fedctl` prints.
impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { group, queue, reason, count, sample, error, .. } = self;
        let sample = json!({"id": sample, "error": error});
        json!({"group": group, "queue": queue, "reason": reason, "count": count, "sample": sample})
            .serialize(serializer)
    }
}

impl Batch {
    /// Counts its jobs. Fails as [`ErrorKind::NotFound`](crate::ErrorKind::NotFound) if nothing was submitted.
    pub async fn status(&self) -> Result<BatchStatus, Error> {
        read(&self.database, &self.name).await
    }
}

/// A snapshot for statements that group all of a batch's rows.
pub(super) async fn scanning_snapshot(database: &Database) -> Result<Transaction, Error> {
    let snapshot = database.snapshot().await?;
    snapshot.plan_freely().await?;
    // The planner expects a group for each row, and would sort them all. The groups are few.
    snapshot.script("SET LOCAL enable_sort = off").await.map(|()| snapshot)
}

row! {
    struct Lineage {
        rerun_of: Option<String>,
        reruns: Vec<String>,
    }
}

async fn read(database: &Database, name: &str) -> Result<BatchStatus, Error> {
    let snapshot = scanning_snapshot(database).await?;
    // The id is read in the snapshot too, so that a batch that was just forgotten does not count as empty.
    let Settings {
        id: batch,
        paused,
        is_cancelled,
        cost,
        budget,
        max_dead,
        refused_estimate,
        pilot_rest,
        ..
    } = settings(&snapshot, name).await?;
    let counts = Counts::read(&snapshot, batch, is_cancelled).await?;
    let causes = causes(&snapshot, batch).await?;
    let records = pipeline::records_done(&snapshot, batch, &counts).await?;
    let (blocked, is_blocked) = pipeline::blocked_joins(&snapshot, batch, &counts).await?;
    let stages = pipeline::stages(&snapshot, batch, &counts).await?;
    let quote = match pilot_rest.filter(|_| paused.is_none() && !is_cancelled) {
        Some(rest) => quote::quote(&snapshot, batch, rest, cost).await?,
        None => None,
    };
    let paused = paused.or(quote.as_ref().map(|_| PauseReason::Pilot));
    let Lineage { rerun_of, reruns } = snapshot.one(sql!("lineage").bind(batch.0)).await?;
    let mut queues = counts.by_queue();
    failing::add_failures(&snapshot, batch, &mut queues).await?;
    snapshot.commit().await?;

    let forecast = Forecast::new(&stages);
    let pending = counts.jobs(|it| it.state.is_pending());
    let time_left = match pending {
        0 => Some(Duration::ZERO),
        _ if paused.is_some() || pilot_rest.is_some() || is_cancelled || is_blocked => None,
        _ => forecast.as_ref().and_then(|forecast| forecast.time_left(&counts)),
    };
    let held_back = if pending > 0 {
        held_back::held_back(database, batch, name, &queues).await?
    } else {
        Vec::new()
    };
    Ok(BatchStatus {
        held_back,
        total: counts.jobs(|_| true),
        done: counts.jobs(|it| it.state == State::Done),
        dead: counts.jobs(|it| it.state == State::Dead),
        cancelled: counts.jobs(|it| it.state == State::Cancelled),
        withdrawn: counts.jobs(|it| it.state == State::Cancelled && it.is_withdrawn),
        pending,
        running: counts.jobs(|it| it.state == State::Running),
        held: counts
            .jobs(|it| matches!(it.state, State::Ready | State::Scheduled | State::Waiting)),
        blocked,
        rate: counts.rate(|_| true),
        causes,
        queues,
        records,
        records_submitted: counts.jobs(|it| it.role == Role::Record),
        paused,
        is_cancelled,
        is_blocked,
        cost,
        projected_cost: quote.as_ref().map(|it| it.cost).or(forecast.map(|it| it.total_cost(cost))),
        quote,
        rerun_of,
        reruns,
        budget,
        refused_estimate,
        max_dead,
        time_left: time_left.filter(|_| counts.jobs(|it| it.awaits_signal) == 0),
    })
}

pub(in crate::ledger) async fn causes(
    database: &impl Statements,
    batch: BatchId,
) -> Result<Vec<Cause>, Error> {
    let mut causes = BTreeMap::new();
    for found in database.all::<Cause>(sql!("causes").bind(batch.0)).await? {
        let group = group_id(&found.queue, found.reason, &error_shape(&found.error));
        let cause =
            causes.entry(group.clone()).or_insert(Cause { group, count: 0, ..found.clone() });
        cause.count += found.count;
        cause.stored_as.push(found.group);
    }
    let mut causes: Vec<Cause> = causes.into_values().collect();
    causes.sort_by_key(|cause| Reverse(cause.count));
    Ok(causes)
}
