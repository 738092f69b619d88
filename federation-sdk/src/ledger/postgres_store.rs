//! The [`JobStore`] in Postgres. Each operation's SQL is in a file of its own.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use federation_core::{JobId, Outcome, QueueName, internal::uuid_of};
use futures_util::FutureExt;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{
    BatchId, BatchMessage, BatchQueue, Claim, JobStore, Lease, Recorded, Renewal, checkpoints,
    claim::{self, ClaimRequest},
    descendants,
    feed::{Refill, feed},
    full_windows::FullWindows,
    grouping::Grouper,
    joins,
    leases::Leases,
    record::{self, RecordRequest},
    shared_check::SharedCheck,
    upkeep::Upkeep,
};
use crate::{
    amqp::DeliveryState,
    config::Config,
    error::Error,
    handler::{CheckpointKey, Checkpoints, Child, Members, NewJoin, Reply},
    postgres::Database,
    publish::{Outgoing, PublishConnection},
    runtime,
};

const MAX_WARNINGS: usize = 100;
/// The upkeep feeds tracked jobs each second, so only a fast worker needs to feed them too.
const TRACKED_JOBS_PER_REFILL: usize = 64;

pub(super) struct PostgresStore {
    config: Config,
    database: Database,
    leases: Leases,
    claims: Grouper<ClaimRequest>,
    records: Grouper<RecordRequest>,
    full_windows: FullWindows,
    refills: SharedCheck<BatchQueue>,
    releases: SharedCheck<(BatchId, Uuid)>,
    tracked_jobs: AtomicUsize,
    publishing: Arc<PublishConnection>,
    /// Allows one background deletion at a time.
    clearing: Arc<Semaphore>,
    /// The unknown batches that the log has named.
    unknown: Mutex<HashSet<String>>,
}

impl PostgresStore {
    pub(super) fn new(
        config: &Config,
        url: &SecretString,
        publishing: Arc<PublishConnection>,
    ) -> Result<Self, Error> {
        let database = Database::shared(url)?;
        Ok(Self {
            config: config.clone(),
            leases: Leases::new(database.clone()),
            claims: Grouper::new(database.clone()),
            records: Grouper::new(database.clone()),
            database,
            full_windows: <_>::default(),
            refills: <_>::default(),
            releases: <_>::default(),
            tracked_jobs: <_>::default(),
            publishing,
            clearing: Semaphore::new(1).into(),
            unknown: <_>::default(),
        })
    }

    async fn feed(&self, place: &BatchQueue) -> Result<(), Error> {
        // Under a broker alarm a publish waits. Acks must not wait with it, since they end the alarm.
        let refill =
            if self.publishing.is_blocked() { Refill::WhenEmpty } else { Refill::AtAQuarter };
        // A handler that blocks its thread must not stall the feed's transaction.
        let (database, publishing, fed_place) =
            (self.database.clone(), self.publishing.clone(), place.clone());
        let began = Instant::now();
        let feeding = async move { feed(&database, &publishing, &fed_place, refill).await };
        if let Some(fullness) = runtime::run(feeding).await?.fullness {
            self.full_windows.note(place, fullness, began);
        }
        Ok(())
    }

    /// Sends a last step that waits no longer. The upkeep of its queue does so too, so a
    /// failure here holds up no job.
    async fn release(&self, batch: BatchId, last_step: Uuid) {
        let releasing = async {
            for place in
                joins::release(&self.database, &[(batch, last_step)], joins::Search::Quick).await?
            {
                if !self.publishing.is_blocked() {
                    self.feed(&place).await?;
                }
            }
            Ok::<_, Error>(())
        };
        if let Some(Err(error)) = self.releases.run(&(batch, last_step), releasing).await {
            tracing::warn!(%error, %last_step, "leaving a join to the upkeep of its last step's queue");
        }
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
            let claim = claim::claim(&self.database, &self.claims, message, queue, state).await?;
            if matches!(claim, Claim::Outside) {
                self.warn_if_sent_by_a_ledger(message);
            }
            Ok(claim)
        })
    }

    fn renew(&self, lease: &Lease) -> Renewal {
        self.leases.renew(lease)
    }

    fn record<'a>(&'a self, lease: &'a Lease, outcome: &'a Outcome) -> Reply<'a, Recorded> {
        Box::pin(async move {
            let recorded = record::outcome(&self.database, &self.records, lease, outcome).await?;
            let has_ended = matches!(outcome, Outcome::Done | Outcome::Dead { .. });
            if let Some(last_step) = lease.join.or(lease.last_of_batch)
                && (has_ended || recorded == Recorded::Cancelled)
            {
                self.release(lease.place.batch, last_step).await;
            }
            Ok(recorded)
        })
    }

    fn add<'a>(&'a self, lease: &'a Lease, job: &'a Outgoing) -> Reply<'a, bool> {
        Box::pin(async move {
            // A row for a queue that does not exist would stay pending for good.
            self.publishing.expect_queue(&job.queue).await?;
            let is_added = descendants::add_follow_up(&self.database, lease, job).await?;
            if is_added {
                self.feed(&BatchQueue { queue: job.queue.clone(), ..lease.place }).await?;
            }
            Ok(is_added)
        })
    }

    fn add_join<'a>(&'a self, lease: Option<&'a Lease>, join: &'a NewJoin) -> Reply<'a, ()> {
        Box::pin(async move {
            let queues: HashSet<_> = join.children.iter().map(|child| &child.queue).collect();
            for queue in queues.iter().chain([&&join.last_step.queue]) {
                self.publishing.expect_queue(queue).await?;
            }
            descendants::add_join(&self.database, lease, join).await?;
            let batch = lease.map_or(BatchId::TRACKED, |lease| lease.place.batch);
            for queue in queues {
                self.feed(&BatchQueue { batch, queue: queue.clone() }).await?;
            }
            if join.children.is_empty() {
                self.release(batch, uuid_of(join.last_step.id)).await;
            }
            Ok(())
        })
    }

    fn members<'a>(&'a self, lease: &'a Lease, members: Members) -> Reply<'a, Vec<JobId>> {
        joins::members(&self.database, lease.place.batch, lease.job, members).boxed()
    }

    fn children<'a>(&'a self, lease: &'a Lease, ids: &'a [JobId]) -> Reply<'a, Vec<Child>> {
        joins::read(&self.database, lease.place.batch, ids).boxed()
    }

    fn refill<'a>(&'a self, place: &'a BatchQueue) -> Reply<'a, ()> {
        let is_due = place.batch != BatchId::TRACKED
            || self.tracked_jobs.fetch_add(1, Relaxed) % TRACKED_JOBS_PER_REFILL
                == TRACKED_JOBS_PER_REFILL - 1;
        Box::pin(async move {
            if !is_due || self.full_windows.stays_full(place, Instant::now()) {
                Ok(())
            } else if self.publishing.is_blocked() {
                // Another slot's refill may be waiting for the alarm to end.
                self.feed(place).await
            } else {
                self.refills.run(place, self.feed(place)).await.unwrap_or(Ok(()))
            }
        })
    }

    fn start_upkeep(&self, queues: Vec<QueueName>) -> AbortOnDropHandle<()> {
        let upkeep =
            Upkeep::new(&self.config, self.database.clone(), self.publishing.clone(), queues);
        runtime::spawn(async move { upkeep.run().await })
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
