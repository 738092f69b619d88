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
//! if !batch.wait(|_| ()).await?.is_done() {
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
//! | know its price first | [`Batch::with_pilot`], and then [`BatchStatus::quote`] |
//! | run it again, and see what changed | [`Batch::rerun_of`], [`Batch::diff`] |
//! | see where its money went | [`Batch::spend`] |
//! | pause, resume or cancel it | [`Batch::pause`], [`Batch::resume`], [`Batch::cancel`] |
//! | retry its dead jobs | [`Batch::finish`] |
//! | enqueue, look up, signal or cancel one job | [`Jobs`] |
//! | list, retry or cancel the jobs that match | [`Admin::select`] |
//! | browse, replay or purge a dead-letter queue | [`DeadLetters`] |
//! | set or read a limit | [`Admin::set_limit`], [`Admin::set_queue_limit`], [`Admin::limits`] |
//! | pause or resume a queue | [`Admin::pause_queue`], [`Admin::resume_queue`] |
//!
//! What changes a batch or a queue is on record, for `fedctl activity`.

use std::{fmt, num::NonZeroU32};

use federation_core::QueueName;

use crate::{
    config::Config,
    error::Error,
    fleet::{FleetRecords, NewActivity, Resume, Scope},
    ledger::{
        read::{Bounds, batch_outlines, runnable},
        steer::recall_tickets,
    },
    limits::{
        Limit,
        settings::{self, Others},
    },
    postgres,
    process::identity,
};
pub use federation_core::internal::{FieldChange, LimitUse, Rate, Rule, Waiters};

pub use crate::{
    dlq::{DeadJob, DeadLetters},
    ledger::{
        Batch, BatchStatus, Cancellation, Cause, EnqueueOptions, Finished, JobStatus, Jobs,
        Manifest, PauseReason, QueueCounts, Submitted,
        read::{
            Change, DeadBatchJob, DiffCounts, Difference, JobFilter, JobOrder, JobOutput,
            ListedJob, ListedState, Quote, Results, Selection, StepSpend,
        },
    },
    limits::settings::{LimitStatus, QueueLimit},
};

/// The way in for an operator's code. It connects on first use. [The module](self) has an example.
#[derive(Clone)]
pub struct Admin {
    config: Config,
    records: FleetRecords,
}

impl Admin {
    /// Fails if `config` names no database.
    pub fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self { config: config.clone(), records: FleetRecords::required(config)? })
    }

    /// Sets the name under which its actions are recorded. The default names the process.
    #[must_use]
    pub fn with_actor(self, actor: impl Into<String>) -> Self {
        Self { config: Config { actor: Some(actor.into()), ..self.config }, ..self }
    }

    fn actor(&self) -> &str {
        identity::actor(&self.config)
    }

    /// Names a batch, which need not exist yet.
    pub fn batch(&self, name: &str) -> Result<Batch, Error> {
        Batch::new(&self.config, name)
    }

    /// The names of all batches, oldest first.
    pub async fn batches(&self) -> Result<Vec<String>, Error> {
        Ok(batch_outlines(&self.config).await?.into_iter().map(|batch| batch.name).collect())
    }

    /// The tracked and batch jobs that match `filter` now, to list, retry or cancel.
    pub async fn select(&self, filter: &JobFilter, order: JobOrder) -> Result<Selection, Error> {
        Selection::read(&self.config, filter, order, Bounds::default()).await
    }

    /// Stops the fleet from starting jobs of `queue`. Workers obey within about a second.
    pub async fn pause_queue(&self, queue: &QueueName, reason: Option<&str>) -> Result<(), Error> {
        let scope = Scope::Queues(vec![queue.clone()]);
        self.records.pause(self.actor(), &scope, reason, None).await.map(drop)
    }

    /// Lifts the pause of `queue`, and returns whether it had one.
    pub async fn resume_queue(&self, queue: &QueueName) -> Result<bool, Error> {
        let resume = Resume::Only(Scope::Queues(vec![queue.clone()]));
        Ok(!self.records.resume(self.actor(), &resume).await?.is_empty())
    }

    /// The tracked and batch jobs of `queue` that run or could run now, counted up to 10,000.
    pub async fn runnable(&self, queue: &QueueName) -> Result<u64, Error> {
        runnable(&self.records, queue).await
    }

    /// Sets the figures that `limit` has, keeps its others, and returns them all. Workers obey within 2 s.
    pub async fn set_limit(&self, limit: &Limit) -> Result<Rule, Error> {
        self.store_limit(limit, Others::Kept).await
    }

    /// As [`set_limit`](Self::set_limit), but it removes the figures that `limit` lacks.
    pub async fn replace_limit(&self, limit: &Limit) -> Result<Rule, Error> {
        self.store_limit(limit, Others::Removed).await
    }

    async fn store_limit(&self, limit: &Limit, others: Others) -> Result<Rule, Error> {
        let rule = settings::set(&self.records.database, limit, others).await?;
        self.record("limit set", &limit.name, Some(&rule.to_string())).await.map(|()| rule)
    }

    /// Caps how many tracked and batch jobs of `queue` run at once, in all and for each partition.
    /// `None` keeps a cap as it is. With 1 for each partition, its jobs run in order.
    pub async fn set_queue_limit(
        &self,
        queue: &QueueName,
        running: Option<NonZeroU32>,
        per_partition: Option<NonZeroU32>,
    ) -> Result<(), Error> {
        self.store_caps(queue, running, per_partition, Others::Kept).await
    }

    /// As [`set_queue_limit`](Self::set_queue_limit), but `None` removes a cap.
    pub async fn replace_queue_limit(
        &self,
        queue: &QueueName,
        running: Option<NonZeroU32>,
        per_partition: Option<NonZeroU32>,
    ) -> Result<(), Error> {
        self.store_caps(queue, running, per_partition, Others::Removed).await
    }

    async fn store_caps(
        &self,
        queue: &QueueName,
        running: Option<NonZeroU32>,
        per_partition: Option<NonZeroU32>,
        others: Others,
    ) -> Result<(), Error> {
        settings::set_queue(&self.records.database, queue, running, per_partition, others).await?;
        recall_tickets(&self.records.database, queue).await?;
        let caps = [
            running.map(|it| format!("{it} at once")),
            per_partition.map(|it| format!("{it} for each partition")),
        ];
        self.record(
            "limit queue",
            queue.as_str(),
            Some(&caps.into_iter().flatten().collect::<Vec<_>>().join(", ")),
        )
        .await
    }

    /// Removes a limit's figures and the level that it has found, or else the caps of the queue with this name.
    pub async fn remove_limit(&self, name: &str) -> Result<(), Error> {
        if !settings::remove(&self.records.database, name).await? {
            let text =
                format!("there is no limit {name:?}: `fedctl limit list` shows those that exist");
            return Err(Error::new(crate::error::ErrorKind::NotFound, text));
        }
        self.record("limit remove", name, None).await
    }

    /// The limits that are set or in use.
    pub async fn limits(&self) -> Result<Vec<LimitStatus>, Error> {
        settings::list(&self.records.database, false).await
    }

    /// The queues that have caps.
    pub async fn queue_limits(&self) -> Result<Vec<QueueLimit>, Error> {
        settings::list_queues(&self.records.database).await
    }

    async fn record(
        &self,
        action: &'static str,
        subject: &str,
        detail: Option<&str>,
    ) -> Result<(), Error> {
        self.records
            .record(self.actor(), NewActivity { action, subject, reason: None, detail })
            .await
    }

    /// Brings the schema up to date, and returns its version. Each of `roles` may then
    /// enqueue jobs and look them up.
    pub async fn migrate(&self, roles: &[String]) -> Result<u32, Error> {
        postgres::migrate(&self.records.database, roles).await
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("actor", &self.actor()).finish_non_exhaustive()
    }
}
