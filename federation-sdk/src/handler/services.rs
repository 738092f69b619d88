//! What a running job can ask for. A worker provides it with real servers, and
//! the test harness in memory.

use std::sync::Arc;

use federation_core::JobId;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Child, RunReport};
use crate::{
    error::Error,
    publish::{Outgoing, PublishOptions},
};

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;

pub(crate) struct Services {
    pub follow_ups: Arc<dyn FollowUps>,
    /// `None` without a database.
    pub checkpoints: Option<Arc<dyn Checkpoints>>,
    /// `None` without a database.
    pub joins: Option<Arc<dyn Joins>>,
    /// Whether the run has claimed a row of the ledger.
    pub has_row: bool,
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
