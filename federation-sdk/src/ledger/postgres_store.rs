//! The [`JobStore`] in Postgres. Each operation's SQL is in a file of its own.

use std::{collections::HashSet, sync::Arc};

use federation_core::{JobId, Outcome, QueueName};
use futures_util::FutureExt;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    BatchId, BatchMessage, BatchQueue, Claim, JobStore, Lease, checkpoints, claim,
    feed::{Refill, feed},
    insert::NewJobs,
    record,
};
use crate::{
    amqp::DeliveryState,
    error::Error,
    handler::{CheckpointKey, Checkpoints, Reply},
    postgres::Database,
    publish::{Outgoing, PublishConnection},
    runtime::{self},
};

const MAX_WARNINGS: usize = 100;

pub(super) struct PostgresStore {
    database: Database,
    publishing: Arc<PublishConnection>,
    /// Allows one background deletion at a time.
    clearing: Arc<Semaphore>,
    /// The unknown batches that the log has named.
    unknown: Mutex<HashSet<String>>,
}

impl PostgresStore {
    pub(super) fn new(
        url: &SecretString,
        publishing: Arc<PublishConnection>,
    ) -> Result<Self, Error> {
        let (database, clearing) = (Database::shared(url)?, Semaphore::new(1).into());
        Ok(Self { database, publishing, clearing, unknown: <_>::default() })
    }

    /// A message with an epoch was sent by a ledger, so this one should know it.
    fn warn_if_sent_by_a_ledger(&self, message: &BatchMessage) {
        let mut unknown = self.unknown.lock();
        if message.epoch > Some(BatchMessage::NO_EPOCH)
            && unknown.len() < MAX_WARNINGS
            && unknown.insert(message.batch.clone())
        {
            tracing::warn!(
                batch = message.batch,
                database = self.database.address(),
                "this worker's database does not have the job's batch, so the job runs unrecorded: \
                 the batch was forgotten, or FEDERATION_DATABASE_URL names the wrong database"
            );
        }
    }
}

impl JobStore for PostgresStore {
    fn claim<'a>(
        &'a self,
        message: &'a BatchMessage,
        queue: &'a QueueName,
        state: &'a DeliveryState,
    ) -> Reply<'a, Claim> {
        Box::pin(async move {
            let claim = claim::claim(&self.database, message, queue, state).await?;
            if matches!(claim, Claim::Outside) {
                self.warn_if_sent_by_a_ledger(message);
            }
            Ok(claim)
        })
    }

    fn record<'a>(&'a self, lease: &'a Lease, outcome: &'a Outcome) -> Reply<'a, ()> {
        record::outcome(&self.database, lease, outcome).boxed()
    }

    fn add<'a>(&'a self, batch: BatchId, job: &'a Outgoing) -> Reply<'a, bool> {
        Box::pin(async move {
            let row = NewJobs::of(job.clone());
            let Some(added) = row.insert(&self.database, batch).await? else { return Ok(false) };
            // This is no error, because a parent that runs again may word a follow-up anew.
            if row.count_differing(&self.database, batch, added).await? > 0 {
                tracing::warn!(
                    follow_up = %job.id,
                    "dropping a follow-up: its batch has another payload under the same key"
                );
            }
            Ok(true)
        })
    }

    fn feed<'a>(&'a self, place: &'a BatchQueue) -> Reply<'a, ()> {
        // Under a broker alarm a publish waits. Acks must not wait with it, since they end the alarm.
        let refill =
            if self.publishing.is_blocked() { Refill::WhenEmpty } else { Refill::AtAQuarter };
        // A handler that blocks its thread must not stall the feed's transaction.
        let (database, publishing, place) =
            (self.database.clone(), self.publishing.clone(), place.clone());
        runtime::run(async move { feed(&database, &publishing, &place, refill).await }).boxed()
    }

    fn replayed(&self, messages: Vec<BatchMessage>, began: Instant) -> Reply<'_, ()> {
        record::replayed(&self.database, messages, began).boxed()
    }

    fn clear_checkpoint(&self, job: JobId) -> Reply<'_, ()> {
        checkpoints::clear(&self.database, job).boxed()
    }

    fn clear_checkpoint_later(&self, job: JobId) {
        if let Ok(permit) = self.clearing.clone().try_acquire_owned() {
            let database = self.database.clone();
            runtime::handle().spawn(async move {
                // A checkpoint that stays behind only takes up room.
                let _ = checkpoints::clear(&database, job).await;
                drop(permit);
            });
        }
    }
}

impl Checkpoints for PostgresStore {
    fn load(&self, key: CheckpointKey) -> Reply<'_, Option<String>> {
        checkpoints::load(&self.database, key).boxed()
    }

    fn save<'a>(&'a self, key: CheckpointKey, json: &'a str) -> Reply<'a, ()> {
        checkpoints::save(&self.database, key, json).boxed()
    }
}
