//! What an operator can do from code. `fedctl` and the dashboard are built on it.
//! Needs feature `postgres` and `FEDERATION_DATABASE_URL`.
//!
//! ```no_run
//! # use federation_sdk::{Config, Error, Job};
//! # #[derive(serde::Serialize, serde::Deserialize)]
//! # struct Render { report: u64 }
//! # impl Job for Render { const QUEUE: &'static str = "reports.render"; }
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use federation_sdk::admin::Admin;
//!
//! let admin = Admin::new(&Config::from_env()?)?.with_actor("billing");
//! let batch = admin.batch("december")?.with_budget(50.0);
//! batch.submit((0..1000).map(|report| Render { report })).await?;
//! if batch.wait(|_| ()).await?.dead > 0 {
//!     batch.dead_jobs(|job| println!("{}: {}", job.id, job.error)).await?;
//! }
//! let mut results = batch.results(&[]).await?;
//! while let Some(done) = results.next().await? {
//!     println!("{}: {}", done.envelope.id(), done.result::<String>()?);
//! }
//! # Ok(()) }
//! ```
//!
//! | To | Call |
//! |---|---|
//! | submit a batch | [`Batch::submit`], or [`Batch::manifest`] for keys and a last step |
//! | read its status, or wait for it | [`Batch::status`], [`Batch::wait`] |
//! | read its results or its dead jobs | [`Batch::results`], [`Batch::dead_jobs`] |
//! | see where its money went | [`Batch::spend`] |
//! | pause, resume or cancel it | [`Batch::pause`], [`Batch::resume`], [`Batch::cancel`] |
//! | retry its dead jobs | [`Batch::finish`] |
//! | enqueue, look up, signal or cancel one job | [`Jobs`] |
//! | browse, replay or purge a dead-letter queue | [`DeadLetters`] |
//! | pause or resume a queue | [`Admin::pause_queue`], [`Admin::resume_queue`] |
//!
//! What changes a batch or a queue is on record, for `fedctl activity`.

use std::fmt;

use federation_core::QueueName;

use crate::{
    config::Config,
    error::Error,
    fleet::{FleetRecords, Resume, Scope},
    ledger::read::{batch_outlines, runnable},
    postgres,
    process::identity,
};
pub use crate::{
    dlq::{DeadJob, DeadLetters},
    ledger::{
        Batch, BatchStatus, Cancellation, Cause, EnqueueOptions, Finished, JobStatus, Jobs,
        Manifest, PauseReason, QueueCounts, Submitted,
        read::{DeadBatchJob, JobOutput, Results, StepSpend},
    },
};

/// The way in for an operator's code. It connects on first use.
#[derive(Clone)]
pub struct Admin {
    config: Config,
    records: FleetRecords,
    actor: String,
}

impl Admin {
    /// Fails if `config` names no database.
    pub fn new(config: &Config) -> Result<Self, Error> {
        let (records, actor) = (FleetRecords::required(config)?, identity::PROCESS.clone());
        Ok(Self { config: config.clone(), records, actor })
    }

    /// Sets the name under which its actions are recorded. The default names the process.
    #[must_use]
    pub fn with_actor(self, actor: impl Into<String>) -> Self {
        Self { actor: actor.into(), ..self }
    }

    /// Names a batch, which need not exist yet.
    pub fn batch(&self, name: &str) -> Result<Batch, Error> {
        Ok(Batch::new(&self.config, name)?.with_actor(&self.actor))
    }

    /// The names of all batches, oldest first.
    pub async fn batches(&self) -> Result<Vec<String>, Error> {
        Ok(batch_outlines(&self.config).await?.into_iter().map(|batch| batch.name).collect())
    }

    /// Stops the fleet from starting jobs of `queue`. Workers obey within about a second.
    pub async fn pause_queue(&self, queue: &QueueName, reason: Option<&str>) -> Result<(), Error> {
        let scope = Scope::Queues(vec![queue.clone()]);
        self.records.pause(&self.actor, &scope, reason, None).await.map(drop)
    }

    /// Lifts the pause of `queue`, and returns whether it had one.
    pub async fn resume_queue(&self, queue: &QueueName) -> Result<bool, Error> {
        let resume = Resume::Only(Scope::Queues(vec![queue.clone()]));
        Ok(!self.records.resume(&self.actor, &resume).await?.is_empty())
    }

    /// The tracked and batch jobs of `queue` that run or could run now, counted up to 10,000.
    pub async fn runnable(&self, queue: &QueueName) -> Result<u64, Error> {
        runnable(&self.records, queue).await
    }

    /// Brings the schema up to date, and returns its version. Each of `roles` may then
    /// enqueue jobs and look them up.
    pub async fn migrate(&self, roles: &[String]) -> Result<u32, Error> {
        postgres::migrate(&self.records.database, roles).await
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("actor", &self.actor).finish_non_exhaustive()
    }
}
