//! Tracked jobs, as a producer sees them. All of it goes through `federation.enqueue`,
//! `federation.cancel`, `federation.signal` and `federation.job_status`, so it needs no other grant.

use std::{fmt, time::Duration};

use federation_core::{Job, JobId, JobState, internal::uuid_of};
use serde::Serialize;

use super::{
    EnqueueOptions, JobStatus,
    read::job_status,
    submit::{Enqueued, enqueue_all},
};
use crate::{
    config::Config,
    error::{Error, ErrorKind},
    postgres::{Column, Database, Statements, failed},
};

const LONGEST_POLL: Duration = Duration::from_millis(500);

/// Enqueues, looks up and cancels tracked jobs. Needs feature `postgres` and
/// `FEDERATION_DATABASE_URL`.
///
/// A tracked job is a row in Postgres first, so it can be enqueued while the broker is
/// down. A worker of its queue sends it on. Clones share up to four connections.
///
/// ```no_run
/// # use federation_sdk::*;
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Ship { order: u64 }
/// # impl Job for Ship { const QUEUE: &'static str = "orders.ship"; }
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let jobs = Jobs::new(&Config::from_env()?)?;
/// let id = jobs.enqueue_with(&Ship { order: 7 }, EnqueueOptions::new().with_key("order-7")).await?;
/// let tracking_number: String = jobs.wait(id).await?.result()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Jobs {
    database: Database,
    /// Who its cancels are recorded under. If it is empty, the database's user.
    actor: String,
}

/// What a cancel did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cancellation {
    /// The job's state afterwards. `Running` means that it has been told to stop.
    pub state: JobState,
    /// The jobs that were cancelled or told to stop, descendants included.
    pub jobs: u64,
}

impl Jobs {
    /// A statement that enqueues one job in the caller's own transaction, for drivers other than `sqlx`.
    /// Bind the text from [`enqueue_argument`](Self::enqueue_argument). It returns the job's id as text.
    pub const ENQUEUE_SQL: &'static str = "SELECT federation.enqueue(a->>'queue', a->'payload', a->>'key', \
         coalesce((a->>'run_at')::timestamptz, clock_timestamp() + (a->>'delay')::interval), \
         a->>'priority', a->>'batch', (a->>'unique_for')::interval, a->>'partition')::text \
         FROM CAST($1::text AS jsonb) AS a";

    /// The one argument of [`ENQUEUE_SQL`](Self::ENQUEUE_SQL).
    pub fn enqueue_argument<J: Job>(job: &J, options: EnqueueOptions) -> Result<String, Error> {
        options.encode(job)
    }

    /// Records `job` in your own `sqlx` transaction, so that it exists only if that commits.
    ///
    /// ```no_run
    /// # use federation_sdk::*;
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Ship { order: u64 }
    /// # impl Job for Ship { const QUEUE: &'static str = "orders.ship"; }
    /// # async fn example(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut transaction = pool.begin().await?;
    /// sqlx::query("INSERT INTO orders VALUES (7)").execute(&mut *transaction).await?;
    /// Jobs::enqueue_in_transaction(&mut transaction, &Ship { order: 7 }, EnqueueOptions::new()).await?;
    /// transaction.commit().await?;
    /// # Ok(()) }
    /// ```
    pub fn enqueue_in_transaction<'a, J: Job>(
        transaction: &'a mut sqlx::PgConnection,
        job: &J,
        options: EnqueueOptions,
    ) -> impl Future<Output = Result<JobId, Error>> + Send + use<'a, J> {
        let argument = options.encode(job);
        async move {
            let row = sql!("enqueue").bind([argument?]).fetch_one(transaction).await;
            row.and_then(|row| JobId::read(&row, 0)).map_err(failed)
        }
    }

    /// It connects on first use.
    pub fn new(config: &Config) -> Result<Self, Error> {
        let actor = config.actor.as_deref().map(crate::postgres::ascii_only).unwrap_or_default();
        Database::required(config).map(|database| Self { database, actor })
    }

    /// Records `job` for its type's queue, and returns its id.
    pub fn enqueue<'a, J: Job>(
        &'a self,
        job: &J,
    ) -> impl Future<Output = Result<JobId, Error>> + Send + use<'a, J> {
        self.enqueue_with(job, EnqueueOptions::new())
    }

    /// As [`enqueue`](Self::enqueue), with a key, a time, a priority or a batch.
    /// While the key holds, it returns the id of the job that has it.
    pub fn enqueue_with<'a, J: Job>(
        &'a self,
        job: &J,
        options: EnqueueOptions,
    ) -> impl Future<Output = Result<JobId, Error>> + Send + use<'a, J> {
        let argument = options.encode(job);
        async move { self.database.value(sql!("enqueue").bind([argument?])).await }
    }

    /// Records all of `jobs` or none, in one transaction, and returns their ids in order.
    pub async fn enqueue_all<J: Job>(
        &self,
        jobs: impl IntoIterator<Item = (J, EnqueueOptions)>,
    ) -> Result<Vec<JobId>, Error> {
        enqueue_all(&self.database, jobs.into_iter().map(Ok)).await.map(|enqueued| enqueued.ids)
    }

    /// A tracked job or a batch job. `None` if there is none, or it has been pruned.
    /// If several batches have the id, it is the latest one's job.
    pub async fn get(&self, id: JobId) -> Result<Option<JobStatus>, Error> {
        job_status::by_id(&self.database, id, None).await
    }

    /// The latest job that was enqueued to `queue` with `key`.
    pub async fn get_by_key(&self, queue: &str, key: &str) -> Result<Option<JobStatus>, Error> {
        self.database.optional(sql!("job_status_by_key").bind(queue).bind(key)).await
    }

    /// Returns once the job is done, dead, cancelled or sent. If it made a join, this goes on to
    /// the last step and returns that, or else the dead job that blocks it. It has no deadline,
    /// and once it has seen the job it outlasts outages of the database.
    pub async fn wait(&self, id: JobId) -> Result<JobStatus, Error> {
        let job = self.get(id).await?.ok_or_else(|| not_found(id))?;
        let (mut to_follow, mut first) = (vec![(id, Some(job.clone()))], None);
        while let Some((id, known)) = to_follow.pop() {
            let ended = self.ended(id, job.batch.as_deref(), known).await?;
            match &ended.last_steps[..] {
                _ if ended.state != JobState::Done => return Ok(ended),
                [] => _ = first.get_or_insert(ended),
                steps => to_follow.extend(steps.iter().rev().map(|step| (*step, None))),
            }
        }
        first.ok_or_else(|| not_found(id))
    }

    async fn ended(
        &self,
        mut id: JobId,
        batch: Option<&str>,
        mut known: Option<JobStatus>,
    ) -> Result<JobStatus, Error> {
        let (asked, mut pause) = (id, Duration::from_millis(5));
        loop {
            id = match known.take() {
                Some(job)
                    if job.state.has_ended() && (id == asked || job.state == JobState::Dead) =>
                {
                    return Ok(job);
                }
                job => job.and_then(|job| job.blocked_by).unwrap_or(asked),
            };
            tokio::time::sleep(pause).await;
            pause = (2 * pause).min(LONGEST_POLL);
            match job_status::by_id(&self.database, id, batch).await {
                Ok(next) => known = Some(next.ok_or_else(|| not_found(id))?),
                Err(error) => {
                    tracing::warn!(%error, "still waiting");
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
            }
        }
    }

    /// Sends a signal to a job, which gets it from [`wait_for`](crate::Context::wait_for), now or later.
    /// `value` is up to 1 MiB of JSON. Sending the same again changes nothing.
    ///
    /// Fails as [`ErrorKind::Conflict`] if the job has ended, has another value under `name`, or has
    /// stopped waiting for it.
    pub async fn signal<T: Serialize + ?Sized>(
        &self,
        id: JobId,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        self.signal_where(id, None, name, serde_json::to_string(value)).await
    }

    /// As [`signal`](Self::signal), in one batch alone.
    pub async fn signal_in<T: Serialize + ?Sized>(
        &self,
        batch: &str,
        id: JobId,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        self.signal_where(id, Some(batch), name, serde_json::to_string(value)).await
    }

    async fn signal_where(
        &self,
        id: JobId,
        batch: Option<&str>,
        name: &str,
        json: serde_json::Result<String>,
    ) -> Result<(), Error> {
        let json = json.map_err(|error| {
            Error::invalid(format!("the signal cannot be written as JSON: {error}"))
        })?;
        let signal = sql!("signal").bind(uuid_of(id)).bind(name).bind(json).bind(batch);
        if self.database.value::<Option<bool>>(signal).await?.ok_or_else(|| not_found(id))? {
            return Ok(());
        }
        let why = match job_status::by_id(&self.database, id, batch)
            .await?
            .ok_or_else(|| not_found(id))?
            .state
        {
            state @ (JobState::Done | JobState::Cancelled | JobState::Sent) => {
                format!("it is {state}")
            }
            _ => "it has another value under that name, or its wait has timed out".to_owned(),
        };
        Err(Error::conflict(format!("job {id} did not take signal {name:?}: {why}")))
    }

    /// Cancels a job and its descendants. One that has not started never runs, and one
    /// that is running is [told to stop](crate::Context::cancelled). One that is done stays
    /// done. Fails as [`ErrorKind::NotFound`] if the ledger has no such job, and as
    /// [`ErrorKind::InvalidInput`] if several batches have it.
    pub async fn cancel(&self, id: JobId) -> Result<Cancellation, Error> {
        self.cancel_where(id, None).await
    }

    /// As [`cancel`](Self::cancel), in one batch alone. Batches that were given one key have jobs of one id.
    pub async fn cancel_in(&self, batch: &str, id: JobId) -> Result<Cancellation, Error> {
        self.cancel_where(id, Some(batch)).await
    }

    async fn cancel_where(&self, id: JobId, batch: Option<&str>) -> Result<Cancellation, Error> {
        let jobs: Option<u64> = self
            .database
            .value(sql!("cancel").bind(uuid_of(id)).bind(batch).bind(&self.actor))
            .await?;
        let status = job_status::by_id(&self.database, id, batch).await?;
        let (jobs, status) = jobs.zip(status).ok_or_else(|| not_found(id))?;
        Ok(Cancellation { state: status.state, jobs })
    }
}

/// As [`Jobs::enqueue_all`], for records whose reading can fail. Then nothing is recorded.
pub async fn try_enqueue_all<J: Job, E: From<Error>>(
    jobs: &Jobs,
    records: impl IntoIterator<Item = Result<(J, EnqueueOptions), E>>,
) -> Result<Enqueued, E> {
    enqueue_all(&jobs.database, records).await
}

fn not_found(id: JobId) -> Error {
    let why = "it was not tracked, or it has been pruned";
    Error::new(ErrorKind::NotFound, format!("the ledger has no job {id}: {why}"))
}

impl fmt::Debug for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jobs").finish_non_exhaustive()
    }
}
