//! The public face of one batch.

use std::{fmt, num::NonZeroU16, sync::Arc};

use federation_core::internal::TRACKED_BATCH;

use super::{
    run::Feeder,
    settings::{Limits, Settings, settings},
    state::BatchId,
    store::is_batch_name,
};
use crate::{
    config::Config,
    error::Error,
    fleet::{FleetRecords, NewActivity},
    postgres::{Database, Statements},
    process::identity,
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

impl Batch {
    /// Names a batch, which need not exist yet. It connects on first use.
    pub fn new(config: &Config, name: &str) -> Result<Self, Error> {
        if !is_batch_name(name) {
            return Err(Error::invalid(
                "a batch's name is 1 to 200 bytes, with no control characters",
            ));
        } else if name == TRACKED_BATCH {
            return Err(Error::invalid(format!("the name {name:?} is reserved for tracked jobs")));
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

    /// Sets, at the next submit or resume, its share of each queue beside other batches. The default is 1.
    #[must_use]
    pub fn with_weight(mut self, weight: NonZeroU16) -> Self {
        self.limits.weight = Some(weight);
        self
    }

    /// Caps, at the next submit, how many of its jobs each queue has or runs at a time.
    #[must_use]
    pub fn with_window(mut self, jobs: NonZeroU16) -> Self {
        self.limits.window = Some(jobs);
        self
    }

    /// Records an action that has taken effect. `action` has the words of its command.
    pub(super) async fn record(
        &self,
        action: &'static str,
        detail: Option<&str>,
    ) -> Result<(), Error> {
        let activity = NewActivity { action, subject: &self.name, reason: None, detail };
        let recorded = FleetRecords { database: self.database.clone() }
            .record(identity::actor(&self.config), activity)
            .await;
        recorded.map_err(|error| {
            error.context(format_args!("`{action}` took effect, but is not on record"))
        })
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
            Error::conflict(format!("batch {name:?} is cancelled: forget it, or use another name"))
        })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("name", &self.name).finish_non_exhaustive()
    }
}
