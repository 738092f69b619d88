//! What a running job can ask for. A worker provides it with real servers, and
//! the test harness in memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use federation_core::JobId;
use futures_util::future::BoxFuture;
use rust_decimal::Decimal;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Child, RunReport};
use crate::{
    error::Error,
    limits::Limiter,
    observe::{JobInfo, Observer},
    publish::{Outgoing, PublishOptions},
};

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;

pub(crate) struct Services {
    pub follow_ups: Arc<dyn FollowUps>,
    /// `None` without a database.
    pub checkpoints: Option<Arc<dyn Checkpoints>>,
    /// `None` without a database.
    pub joins: Option<Arc<dyn Joins>>,
    /// `None` without a database.
    pub steps: Option<Arc<dyn Steps>>,
    /// `None` in the harness, where nothing waits.
    pub limiter: Option<Limiter>,
    pub job: JobInfo,
    pub observer: Observer,
    /// Whether the run has claimed a row of the ledger.
    pub has_row: bool,
    /// In a rerun, the batch from whose name its jobs take their ids.
    pub origin: Option<String>,
    pub report: Arc<RunReport>,
    /// Cancelled once the worker has been asked to stop.
    pub stopping: CancellationToken,
}

pub(crate) trait FollowUps: Send + Sync {
    /// `options` are those that `job` was encoded with.
    fn publish<'a>(&'a self, job: &'a Outgoing, options: &'a PublishOptions) -> Reply<'a, ()>;
}

/// When a join's last step runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinRule {
    AllDone,
    AllEnded,
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct NewJoin {
    pub last_step: Outgoing,
    pub children: Vec<Outgoing>,
    pub rule: JoinRule,
}

/// Which of the jobs that a last step waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Members {
    Children,
    /// The children and descendants that are dead or cancelled.
    Failures,
}

pub(crate) trait Joins: Send + Sync {
    /// Records a join in place of the one that an earlier run made, and returns its last step's id.
    fn add<'a>(&'a self, join: &'a NewJoin) -> Reply<'a, JobId>;

    /// The ids of jobs that the running job waited for, in the order they were added.
    fn members(&self, members: Members) -> Reply<'_, Vec<JobId>>;

    /// Reads the first of `ids`, as many as fit a limit in bytes.
    fn read<'a>(&'a self, ids: &'a [JobId]) -> Reply<'a, Vec<Child>>;
}

/// It includes the payload, so that a job that comes again with another payload starts over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CheckpointKey {
    pub job: JobId,
    pub payload_digest: Uuid,
}

pub(crate) trait Checkpoints: Send + Sync {
    fn load(&self, key: CheckpointKey) -> Reply<'_, Option<String>>;

    fn save<'a>(&'a self, key: CheckpointKey, json: &'a str) -> Reply<'a, ()>;
}

/// Stands for a wait with no end, and is a time that Postgres can add.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Values are JSON.
pub(crate) trait Steps: Send + Sync {
    /// The value that this job has stored under `digest`.
    fn find(&self, digest: Uuid) -> Reply<'_, Option<Vec<u8>>>;

    /// Waits until the cache has a value, or `call` has the turn to make one.
    fn ask_cache(&self, caching: Caching, call: Uuid) -> Reply<'_, Cached>;

    /// Waits until the batch's budget covers `estimate` for `call`. Returns false if it never will.
    fn reserve(&self, call: Uuid, estimate: Option<Decimal>) -> Reply<'_, bool>;

    /// Whether the batch is not paused, and its budget still covers all that is reserved.
    fn may_spend(&self) -> Reply<'_, bool>;

    /// Stores a call, and ends its reservation and its turn. The write begins at once, and goes on if this future is dropped.
    /// It returns the value that stands, if that may be another.
    fn record(&self, call: Call) -> Reply<'static, Option<Vec<u8>>>;

    /// Begins a wait, or finds how far it has come.
    fn wait<'a>(&'a self, wait: &'a Wait<'_>) -> Reply<'a, Waited>;
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct Caching {
    pub digest: Uuid,
    pub duration: Duration,
}

/// Keeps other jobs from making a cached step's call, until it is dropped.
pub(crate) type Turn = Box<dyn Send + Sync>;

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Cached {
    Value(Vec<u8>),
    Turn(Turn),
}

/// What a call took of which limit.
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct Taken {
    pub limit: String,
    pub units: u64,
}

/// One call of a step that has ended.
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct Call {
    /// `None` for a value that is only copied from the cache.
    pub id: Option<Uuid>,
    /// False if it only waited, or was only refused.
    pub was_made: bool,
    pub name: String,
    pub digest: Uuid,
    pub attempt: u32,
    /// Its value, or its error.
    pub value: Result<Vec<u8>, String>,
    pub cost: Decimal,
    pub usage: BTreeMap<String, u64>,
    pub elapsed: Duration,
    pub taken: Option<Taken>,
    pub caching: Option<Caching>,
    pub _turn: Option<Turn>,
}

impl Call {
    /// A value that has cost nothing.
    pub(super) fn copy(name: &str, digest: Uuid, value: Vec<u8>) -> Self {
        let (id, attempt, cost, usage, elapsed, taken, caching, _turn) = <_>::default();
        Self {
            id,
            was_made: false,
            name: name.to_owned(),
            digest,
            attempt,
            value: Ok(value),
            cost,
            usage,
            elapsed,
            taken,
            caching,
            _turn,
        }
    }
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct Wait<'a> {
    pub name: &'a str,
    /// Which sleep of this name it is. `None` for a signal.
    pub sleep: Option<Uuid>,
    pub timeout: Option<Duration>,
    /// Whether the job's earlier sleeps of this name are to be forgotten first.
    pub begins_anew: bool,
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Waited {
    Signal(Vec<u8>),
    TimedOut,
    /// It has this much time left, if it has an end.
    Open(Option<Duration>),
}
