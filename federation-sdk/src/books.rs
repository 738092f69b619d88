//! What a worker needs of the ledger. Without a database the defaults apply,
//! which keep nothing.
#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

use std::sync::{Arc, Once};

use federation_core::{Envelope, JobId, Outcome, QueueName};
use futures_util::future::BoxFuture;

use crate::{
    Config, Error, JobInfo,
    context::CheckpointKey,
    publisher::{Outbox, Outgoing},
    runtime::Task,
    stamp::Stamp,
};

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T, Error>>;

fn answer<'a, T: Send + 'a>(value: T) -> Answer<'a, T> {
    Box::pin(async { Ok(value) })
}

/// One run of a job, as the ledger knows it.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub id: JobId,
    pub queue: QueueName,
    pub attempt: u32,
    pub batch: Option<String>,
    pub epoch: Option<u32>,
    pub touched_checkpoint: bool,
}

impl Entry {
    pub(crate) fn of(envelope: &Envelope, job: &JobInfo, stamp: &Stamp) -> Self {
        Self {
            id: envelope.id(),
            queue: job.queue.clone(),
            attempt: job.attempt,
            // Another producer may have put anything there.
            batch: envelope.batch().filter(|name| is_batch_name(name)).map(str::to_owned),
            epoch: stamp.epoch,
            touched_checkpoint: false,
        }
    }
}

pub(crate) fn is_batch_name(name: &str) -> bool {
    (1..=200).contains(&name.len()) && !name.contains(char::is_control)
}

pub(crate) enum Claim {
    /// Run it. The lease keeps others off until it is dropped.
    Granted { epoch: u32, lease: Task<()> },
    /// The ledger has no such batch: run it as any other job.
    Unlisted,
    /// It is done, or a later sending has replaced this one.
    Spent,
    /// Another worker has it now.
    Taken,
}

pub(crate) trait Books: Send + Sync {
    fn are_kept(&self) -> bool {
        false
    }

    fn claim<'a>(&'a self, entry: &'a Entry, _: &'a Envelope) -> Answer<'a, Claim> {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            tracing::warn!(
                batch = entry.batch,
                "this worker has no database, so the batch will not learn of its jobs or send \
                 more: set FEDERATION_DATABASE_URL, and build with feature `postgres`"
            );
        });
        answer(Claim::Unlisted)
    }

    fn record<'a>(&'a self, _: &'a Entry, _: &'a Outcome) -> Answer<'a, ()> {
        answer(())
    }

    /// Adds a follow-up to a batch. False if there is no such batch.
    fn enlist<'a>(&'a self, _batch: &'a str, _: &'a Outgoing) -> Answer<'a, bool> {
        answer(false)
    }

    /// Notes that these jobs, each with its batch, have been replayed since `began`.
    fn revive(&self, _jobs: Vec<(String, JobId)>, _began: tokio::time::Instant) -> Answer<'_, ()> {
        answer(())
    }

    /// Publishes more of a batch's jobs, if its window has room.
    fn feed<'a>(&'a self, _batch: &'a str, _: &'a QueueName) -> Answer<'a, ()> {
        answer(())
    }

    fn load_checkpoint(&self, _: CheckpointKey) -> Answer<'_, Option<String>> {
        answer(None)
    }

    fn save_checkpoint(&self, _: CheckpointKey, _json: String) -> Answer<'_, ()> {
        answer(())
    }
}

struct NoBooks;

impl Books for NoBooks {}

/// Connects to nothing yet: a worker starts while its database is down.
pub(crate) fn open(config: &Config, _outbox: &Arc<Outbox>) -> Result<Arc<dyn Books>, Error> {
    match &config.database_url {
        #[cfg(feature = "postgres")]
        Some(url) => Ok(Arc::new(crate::ledger::Bookkeeper::new(url, _outbox.clone())?)),
        _ => Ok(Arc::new(NoBooks)),
    }
}
