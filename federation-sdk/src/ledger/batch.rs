//! The public face of one batch.

use std::{
    fmt,
    num::NonZeroU16,
    time::{Duration, Instant},
};

use federation_core::{Job, internal::TRACKED_BATCH};
use sqlx::query;
use tokio::sync::Mutex;

use super::{
    BatchId, BatchQueue, BatchStatus, Finished, Manifest, Submitted,
    chunks::KnownJobs,
    controls::Limits,
    dead_letters,
    feed::{Refill, feed},
    finish,
    forget::{Pending, forget},
    status,
    store::is_batch_name,
};
use crate::{
    amqp::Counter,
    config::Config,
    error::{Error, ErrorKind},
    postgres::{Database, Statements},
    publish::PublishConnection,
};

/// The least time between two looks at the length of a dead-letter queue.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_INTERVAL_AFTER_ERROR: Duration = Duration::from_secs(30);

/// A named set of jobs that can prove it finished. Needs feature `postgres` and
/// `FEDERATION_DATABASE_URL`, here and in the workers.
///
/// The ledger keeps every job, and the queue has only a window of them, so a
/// batch outlasts the queue's cap and TTL. Follow-up jobs join their parent's batch.
///
/// ```no_run
/// # use federation_sdk::*;
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Render { report: u64 }
/// # impl Job for Render { const QUEUE: &'static str = "reports.render"; }
/// # async fn example() -> Result<(), Error> {
/// let batch = Batch::new(&Config::from_env()?, "december")?;
/// batch.submit((0..50_000).map(|report| Render { report })).await?;
/// let status = batch.wait(|status| println!("{} to go", status.pending)).await?;
/// assert_eq!(status.done + status.dead, 50_000);
/// # Ok(()) }
/// ```
pub struct Batch {
    pub(super) name: String,
    pub(super) window: Option<u16>,
    pub(super) limits: Limits,
    pub(super) config: Config,
    pub(super) database: Database,
    publishing: PublishConnection,
    counter: Mutex<Option<Counter>>,
    next_check: parking_lot::Mutex<Instant>,
}

impl Batch {
    /// Names a batch, which need not exist yet. It connects on first use.
    pub fn new(config: &Config, name: &str) -> Result<Self, Error> {
        if !is_batch_name(name) {
            return Err(Error::config(
                "a batch's name is 1 to 200 bytes, with no control characters",
            ));
        } else if name == TRACKED_BATCH {
            return Err(Error::config(format!("the name {name:?} is reserved for tracked jobs")));
        }
        let (database, publishing) = (Database::required(config)?, PublishConnection::new(config));
        Ok(Self {
            name: name.into(),
            window: None,
            limits: Limits::default(),
            config: config.clone(),
            database,
            publishing,
            counter: <_>::default(),
            next_check: Instant::now().into(),
        })
    }

    /// Sets, at the next submit, how many of its jobs each queue has at a time.
    /// The default is 200. Keep it above the number of the workers' slots, and small
    /// enough that they get through it within the queue's TTL.
    #[must_use]
    pub fn with_window(self, jobs: NonZeroU16) -> Self {
        Self { window: Some(jobs.get()), ..self }
    }

    /// Records `jobs` in one transaction, then starts feeding the queue.
    /// Submitting the same jobs again adds nothing.
    pub async fn submit<J: Job>(
        &self,
        jobs: impl IntoIterator<Item = J>,
    ) -> Result<Submitted, Error> {
        let mut manifest = self.manifest().await?;
        for job in jobs {
            manifest.add(&job).await?;
        }
        manifest.submit().await
    }

    /// As [`submit`](Self::submit), a job at a time and with options.
    pub async fn manifest(&self) -> Result<Manifest<'_>, Error> {
        Manifest::begin(self, KnownJobs::Keep).await
    }

    /// A manifest in which each job replaces the payload under its key, unless that job is
    /// done or cancelled. The job starts again, even if it was dead or running.
    pub async fn updating_manifest(&self) -> Result<Manifest<'_>, Error> {
        Manifest::begin(self, KnownJobs::Update).await
    }

    /// Counts its jobs. Fails as [`ErrorKind::NotFound`] if nothing was submitted.
    ///
    /// It first looks for jobs that the broker itself has dead-lettered. If the
    /// broker is away, it logs a warning and counts those as pending.
    pub async fn status(&self) -> Result<BatchStatus, Error> {
        self.check_dead_letters(self.id().await?).await;
        status::read(&self.database, &self.name).await
    }

    /// Sends its dead jobs again, and those that the broker may have lost: every
    /// job that was sent and is not running. It does not wait for them.
    pub async fn finish(&self) -> Result<Finished, Error> {
        finish::finish(self, None).await
    }

    /// As [`finish`](Self::finish), but first runs `canaries` dead jobs of each
    /// cause to their end. The rest of a cause go only if all of those succeed.
    pub async fn finish_with_canaries(&self, canaries: NonZeroU16) -> Result<Finished, Error> {
        finish::finish(self, Some(canaries)).await
    }

    /// Deletes the batch from the ledger. It is refused, as
    /// [`ErrorKind::Busy`], while jobs are pending.
    pub async fn forget(&self) -> Result<(), Error> {
        forget(&self.database, self.id().await?, &self.name, Pending::Refuse).await
    }

    /// Deletes the batch even with jobs pending. Those that its queue has still
    /// run, unless the batch was [cancelled](Self::cancel) or a new batch of this name has a
    /// job with the same id. The others never will.
    pub async fn abandon(&self) -> Result<(), Error> {
        forget(&self.database, self.id().await?, &self.name, Pending::Discard).await
    }

    pub(super) async fn id(&self) -> Result<BatchId, Error> {
        batch_id(&self.database, &self.name).await
    }

    /// Fills the window of each of its queues.
    pub(super) async fn feed(&self, batch: BatchId) -> Result<(), Error> {
        let queues =
            query("SELECT DISTINCT queue FROM federation.jobs WHERE batch = $1 AND state = 'held'");
        let mut fed = Ok(());
        for (queue,) in self.database.all::<(String,)>(queues.bind(batch.0)).await? {
            let place = BatchQueue { batch, queue: queue.parse()? };
            // One queue's trouble must not starve the others.
            fed = fed.and(
                feed(&self.database, &self.publishing, &place, Refill::Always).await.map(drop),
            );
        }
        fed
    }

    /// Records the jobs that the broker itself has dead-lettered, and sends others in their place.
    pub(super) async fn check_dead_letters(&self, id: BatchId) {
        if Instant::now() < *self.next_check.lock() {
            return;
        }
        let checked = match dead_letters::find_unrecorded(self, id).await {
            Ok(true) => self.feed(id).await,
            other => other.map(drop),
        };
        let interval = checked.map_or_else(
            |error| {
                tracing::warn!(%error, "jobs that the broker dead-lettered may count as pending");
                CHECK_INTERVAL_AFTER_ERROR
            },
            |()| CHECK_INTERVAL,
        );
        *self.next_check.lock() = Instant::now() + interval;
    }

    /// How many jobs wait in `queue`, or `None` if there is no such queue.
    pub(super) async fn ready_jobs(&self, queue: &str) -> Result<Option<u32>, Error> {
        let mut counter = self.counter.lock().await;
        let connection = match counter.take().filter(Counter::is_open) {
            Some(connection) => connection,
            None => Counter::connect(&self.config).await?,
        };
        Ok(counter.insert(connection).count(queue).await?.map(|(ready, _)| ready))
    }
}

pub(super) async fn batch_id(database: &impl Statements, name: &str) -> Result<BatchId, Error> {
    let id = query("SELECT id FROM federation.batches WHERE name = $1").bind(name);
    database.optional(id).await?.map(|(id,)| BatchId(id)).ok_or_else(|| {
        let text =
            format!("there is no batch {name:?}: `fedctl batch list` shows those that exist");
        Error::new(ErrorKind::NotFound, text)
    })
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("name", &self.name).finish_non_exhaustive()
    }
}
