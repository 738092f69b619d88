//! What a running job can ask for. A worker provides it with real servers, and
//! the test harness in memory.

use std::sync::Arc;

use federation_core::JobId;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    error::Error,
    publish::{Outgoing, PublishOptions},
};

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;

pub(crate) struct Services {
    pub follow_ups: Arc<dyn FollowUps>,
    /// `None` without a database.
    pub checkpoints: Option<Arc<dyn Checkpoints>>,
    /// Cancelled once the worker has been asked to stop.
    pub stopping: CancellationToken,
}

pub(crate) trait FollowUps: Send + Sync {
    /// `options` are those that `job` was encoded with.
    fn publish<'a>(&'a self, job: &'a Outgoing, options: &PublishOptions) -> Reply<'a, ()>;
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
