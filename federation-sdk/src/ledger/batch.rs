use std::{
    fmt,
    num::NonZeroU16,
    time::{Duration, Instant},
};

use federation_core::{Job, QueueName};
use sqlx::{Connection, PgConnection};
use tokio::sync::Mutex;

use super::{
    BatchStatus, Database, Fault, Finished, Manifest, Submitted,
    feed::{Appetite, feed},
    finish, status,
};
use crate::{Config, Error, ErrorKind, amqp, books::is_batch_name, publisher::Outbox};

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
    pub(super) config: Config,
    pub(super) database: Database,
    outbox: Outbox,
    counter: Mutex<Option<amqp::Connection>>,
}

impl Batch {
    /// Names a batch, which need not exist yet. It connects on first use.
    pub fn new(config: &Config, name: &str) -> Result<Self, Error> {
        if !is_batch_name(name) {
            return Err(Error::config(
                "a batch's name is 1 to 200 bytes, with no control characters",
            ));
        }
        let (database, outbox) = (Database::required(config)?, Outbox::new(config));
        Ok(Self {
            name: name.into(),
            window: None,
            config: config.clone(),
            database,
            outbox,
            counter: <_>::default(),
        })
    }

    /// Sets, at the next submit, how many of its jobs each queue has at a time.
    /// The default is 200. Keep it above the number of workers, and small enough
    /// that they get through it within the queue's TTL.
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
        Ok(Manifest::begin(self).await?)
    }

    /// Counts its jobs. Fails as [`ErrorKind::NotFound`] if nothing was submitted.
    pub async fn status(&self) -> Result<BatchStatus, Error> {
        let mut connection = self.database.connection().await?;
        let id = self.id(&mut connection).await?;
        Ok(status::read(&mut connection, id).await?)
    }

    /// Returns once no job is pending, and shows `progress` each count on the
    /// way. Once it has a first count, it outlasts outages of the database.
    pub async fn wait(&self, mut progress: impl FnMut(&BatchStatus)) -> Result<BatchStatus, Error> {
        let mut status = self.status().await?;
        let mut pause = Duration::ZERO;
        loop {
            progress(&status);
            if status.pending == 0 {
                return Ok(status);
            }
            // Counting a large batch is work: leave the database most of its time.
            tokio::time::sleep(
                (5 * pause).clamp(Duration::from_millis(250), Duration::from_secs(5)),
            )
            .await;
            let began = Instant::now();
            match self.status().await {
                Ok(next) => status = next,
                Err(error) if error.kind() == ErrorKind::Database => {
                    tracing::warn!(%error, "still waiting")
                }
                Err(error) => return Err(error),
            }
            pause = began.elapsed();
            // A submitter that was killed after its commit has sent nothing.
            if status.held == status.pending
                && let Err(Fault(error)) = self.feed().await
            {
                tracing::warn!(%error, "cannot feed the batch");
            }
        }
    }

    /// Makes the batch whole: sends its dead jobs again, and those that the
    /// broker no longer has. It does not wait for them.
    pub async fn finish(&self) -> Result<Finished, Error> {
        Ok(finish::finish(self, None).await?)
    }

    /// As [`finish`](Self::finish), but first runs `canaries` dead jobs of each
    /// cause to their end. The rest of a cause go only if all of those succeed.
    pub async fn finish_with_canaries(&self, canaries: NonZeroU16) -> Result<Finished, Error> {
        Ok(finish::finish(self, Some(canaries)).await?)
    }

    /// Deletes the batch from the ledger. It is refused, as
    /// [`ErrorKind::Busy`], while jobs are pending.
    pub async fn forget(&self) -> Result<(), Error> {
        Ok(self.delete(Pending::Refuse).await?)
    }

    /// Deletes the batch even with jobs pending. Those that its queue has still
    /// run; the others never will.
    pub async fn abandon(&self) -> Result<(), Error> {
        Ok(self.delete(Pending::Discard).await?)
    }

    async fn delete(&self, pending: Pending) -> Result<(), Fault> {
        let mut connection = self.database.connection().await?;
        let mut transaction = connection.begin().await?;
        let id = self.id(&mut transaction).await?;
        sqlx::query("DELETE FROM federation.batches WHERE id = $1")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        let open = sqlx::query_scalar(
            "WITH gone AS (
                 DELETE FROM federation.jobs WHERE batch = $1 RETURNING id, state
             ), checkpoints AS (
                 DELETE FROM federation.checkpoints WHERE id IN (SELECT id FROM gone WHERE state = 'held')
             ), bodies AS (
                 DELETE FROM federation.job_bodies WHERE batch = $1
             ), events AS (
                 DELETE FROM federation.events WHERE batch = $1
             )
             SELECT count(*) FROM gone WHERE state IN ('held', 'queued')",
        );
        match (open.bind(id).fetch_one(&mut *transaction).await?, pending) {
            (0i64, _) | (_, Pending::Discard) => Ok(transaction.commit().await?),
            (open, Pending::Refuse) => {
                let text =
                    format!("batch {:?} has {open} jobs pending, which would be lost", self.name);
                Err(Error::new(ErrorKind::Busy, text).into())
            }
        }
    }

    pub(super) async fn id(&self, connection: &mut PgConnection) -> Result<i64, Fault> {
        let query = sqlx::query_scalar("SELECT id FROM federation.batches WHERE name = $1");
        query.bind(&self.name).fetch_optional(connection).await?.ok_or_else(|| {
            let text = format!(
                "there is no batch {:?}: `fedctl batch list` shows those that exist",
                self.name
            );
            Error::new(ErrorKind::NotFound, text).into()
        })
    }

    /// Fills the window of each of its queues.
    pub(super) async fn feed(&self) -> Result<(), Fault> {
        let mut connection = self.database.connection().await?;
        let id = self.id(&mut connection).await?;
        let queues = sqlx::query_scalar(
            "SELECT DISTINCT queue FROM federation.jobs WHERE batch = $1 AND state = 'held'",
        );
        let queues: Vec<String> = queues.bind(id).fetch_all(&mut *connection).await?;
        let mut fed = Ok(0);
        for queue in queues {
            let queue: QueueName = queue.parse().map_err(Error::from)?;
            // One queue's trouble must not starve the others.
            fed = fed.and(
                feed(&mut connection, &self.outbox, &self.name, &queue, Appetite::AnyRoom).await,
            );
        }
        fed.map(drop)
    }

    /// `None` if there is no such queue.
    pub(super) async fn ready_jobs(&self, queue: &str) -> Result<Option<u32>, Error> {
        let mut counter = self.counter.lock().await;
        let connection = match counter.take().filter(amqp::Connection::is_open) {
            Some(connection) => connection,
            None => amqp::Dialer::new(&self.config, "counting").dial().await?,
        };
        Ok(counter.insert(connection).count(queue).await?.map(|(ready, _)| ready))
    }
}

enum Pending {
    Refuse,
    Discard,
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("name", &self.name).finish_non_exhaustive()
    }
}
