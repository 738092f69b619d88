//! Pauses, resumes and cancels one batch, and holds it to its limits.

use std::{
    fmt,
    num::{NonZeroU16, NonZeroU64},
    time::{Duration, Instant},
};

use serde::Serialize;

use crate::{
    error::Error,
    ledger::{
        Batch,
        state::{BatchId, Transition},
    },
    postgres::{Statements, named},
};

/// How long a cancel goes on marking rows. The workers' upkeep marks the rest.
const MARKING_TIME: Duration = Duration::from_millis(500);

named! {
    /// Why a batch is paused.
    #[derive(Serialize)]
    #[serde(rename_all = "snake_case")]
    #[non_exhaustive]
    pub enum PauseReason {
        /// Somebody paused it.
        Requested = "requested",
        /// Its cost has reached its budget.
        Budget = "budget",
        /// As many of its jobs are dead as it allows.
        MaxDead = "max_dead",
    }
}

impl fmt::Display for PauseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Requested => "it was paused on request",
            Self::Budget => "its cost has reached its budget",
            Self::MaxDead => "it has reached its limit of dead jobs",
        })
    }
}

/// The limits to set at the next submit or resume. `None` leaves one as it is.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::ledger) struct Limits {
    pub window: Option<NonZeroU16>,
    budget: Option<f64>,
    max_dead: Option<NonZeroU64>,
}

impl Limits {
    /// Lifts a pause at a limit that is raised, or with `is_resume` any pause. Returns the limit
    /// that pauses the batch now. It locks the batch's row, so it comes last in a long transaction.
    pub(in crate::ledger) async fn store(
        self,
        database: &impl Statements,
        id: BatchId,
        is_resume: bool,
    ) -> Result<Option<PauseReason>, Error> {
        if self.budget.is_some_and(|budget| !(budget.is_finite() && budget > 0.0)) {
            return Err(Error::config("a budget is a number above 0"));
        }
        let max_dead = self.max_dead.map(|it| i64::try_from(it.get()).unwrap_or(i64::MAX));
        let window = self.window.filter(|_| !is_resume).map(|it| i32::from(it.get()));
        let set = sql!("set_limits").bind(id.0).bind(self.budget).bind(max_dead);
        database.execute(set.bind(window).bind(is_resume)).await?;
        enforce_limits(database, id).await
    }
}

impl Batch {
    /// Sets, at the next submit or resume, the cost at which the batch pauses itself.
    /// The jobs that are running then still finish. See [`Context::add_cost`](crate::Context::add_cost).
    #[must_use]
    pub fn with_budget(mut self, amount: f64) -> Self {
        self.limits.budget = Some(amount);
        self
    }

    /// Sets, at the next submit or resume, the number of dead jobs at which the batch pauses itself.
    #[must_use]
    pub fn with_max_dead(mut self, jobs: NonZeroU64) -> Self {
        self.limits.max_dead = Some(jobs);
        self
    }

    /// Starts no more of its jobs until [`resume`](Self::resume), while its queues go on.
    /// The running ones finish, and those in the broker go back to the ledger unrun.
    pub async fn pause(&self) -> Result<(), Error> {
        let id = self.open_settings(&self.database).await?.id;
        self.database.execute(sql!("pause_batch").bind(id.0)).await
    }

    /// Lifts a pause, and sets any new limits. While the batch is still at a limit this
    /// fails as [`ErrorKind::Config`](crate::ErrorKind::Config), and changes nothing.
    pub async fn resume(&self) -> Result<(), Error> {
        let transaction = self.database.begin().await?;
        let id = self.open_settings(&transaction).await?.id;
        if let Some(reason) = self.limits.store(&transaction, id, true).await? {
            let advice = match reason {
                PauseReason::Budget => "resume it with a higher budget",
                _ => "mend its dead jobs first, or resume it with a higher limit",
            };
            let name = &self.name;
            return Err(Error::config(format!(
                "batch {name:?} cannot go on, since {reason}: {advice}"
            )));
        }
        transaction.commit().await?;
        self.feeder.feed_batch(id).await.map_err(|error| {
            error.context("the batch is resumed, and its workers will send its jobs")
        })
    }

    /// Cancels all its pending jobs and their follow-ups, for good. None starts after
    /// this returns, and the running ones are [told to stop](crate::Context::cancelled).
    pub async fn cancel(&self) -> Result<(), Error> {
        let id = self.id().await?;
        // This alone stops the batch, whatever its size. The rest brings its rows into line.
        self.database.execute(sql!("cancel_batch").bind(id.0)).await?;
        let (began, mark) = (Instant::now(), || Transition::CancelBatchRows.statement().bind(id.0));
        while self.database.value(mark()).await? && began.elapsed() < MARKING_TIME {}
        Ok(())
    }
}

/// Pauses a batch that is at one of its limits. Returns the reason if it did.
pub(in crate::ledger) async fn enforce_limits(
    database: &impl Statements,
    id: BatchId,
) -> Result<Option<PauseReason>, Error> {
    Ok(database.values(sql!("enforce_limits").bind(id.0)).await?.pop())
}
