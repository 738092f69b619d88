//! The public face of one batch.

use std::{fmt, num::NonZeroU16, sync::Arc};

use chrono::{DateTime, Utc};
use federation_core::{Job, internal::TRACKED_BATCH};

use super::{
    Manifest, PauseReason, Submitted, run::Feeder, state::BatchId, steer::Limits,
    store::is_batch_name, submit::KnownJobs,
};
use crate::{
    config::Config,
    error::{Error, ErrorKind},
    postgres::{Database, Statements, row},
    publish::PublishConnection,
};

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
    pub(super) limits: Limits,
    pub(super) config: Config,
    pub(super) database: Database,
    pub(super) feeder: Arc<Feeder>,
}

row! {
    /// A batch's own row.
    pub(super) struct Settings {
        pub id: BatchId,
        pub created_at: DateTime<Utc>,
        pub paused: Option<PauseReason>,
        pub is_cancelled: bool,
        pub cost: f64,
        pub budget: Option<f64>,
        pub max_dead: Option<u64>,
    }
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
        let database = Database::required(config)?;
        let feeder = Feeder::new(database.clone(), PublishConnection::new(config).into()).into();
        Ok(Self {
            name: name.into(),
            limits: <_>::default(),
            config: config.clone(),
            database,
            feeder,
        })
    }

    /// Sets, at the next submit, how many of its jobs each queue has at a time.
    /// The default is 200. Keep it above the number of the workers' slots, and small
    /// enough that they get through it within the queue's TTL.
    #[must_use]
    pub fn with_window(mut self, jobs: NonZeroU16) -> Self {
        self.limits.window = Some(jobs);
        self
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

    pub(super) async fn id(&self) -> Result<BatchId, Error> {
        settings(&self.database, &self.name).await.map(|batch| batch.id)
    }

    /// Fails if the batch is cancelled.
    pub(super) async fn open_settings(
        &self,
        database: &impl Statements,
    ) -> Result<Settings, Error> {
        let name = &self.name;
        Some(settings(database, name).await?).filter(|batch| !batch.is_cancelled).ok_or_else(|| {
            Error::config(format!("batch {name:?} is cancelled: forget it, or use another name"))
        })
    }
}

pub(super) async fn settings(database: &impl Statements, name: &str) -> Result<Settings, Error> {
    database.optional(sql!("batch_settings").bind(name)).await?.ok_or_else(|| {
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
