//! Pauses, resumes and cancels one batch, and holds it to its limits.

use std::{fmt, num::NonZeroU64, time::Duration};

use serde::Serialize;
use sqlx::query;
use tokio::time::Instant;

use super::{Batch, BatchId};
use crate::{
    error::Error,
    postgres::{Database, Statements},
};

/// How long a cancel goes on marking held rows. The workers' upkeep marks the rest.
const MARKING_TIME: Duration = Duration::from_millis(500);
const STEP: i64 = 1000;

/// Why a batch is paused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PauseReason {
    /// Somebody paused it.
    Requested,
    /// Its cost has reached its budget.
    Budget,
    /// As many of its jobs are dead as it allows.
    MaxDead,
}

impl PauseReason {
    /// From the column `batches.paused`.
    pub(super) fn named(name: &str) -> Self {
        match name {
            "budget" => Self::Budget,
            "max_dead" => Self::MaxDead,
            _ => Self::Requested,
        }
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
pub(super) struct Limits {
    budget: Option<f64>,
    max_dead: Option<NonZeroU64>,
}

impl Limits {
    /// Lifts a pause at a limit that is raised, so [`enforce_limits`] must follow. It locks
    /// the batch's row, so it comes last in a long transaction.
    pub(super) async fn store(self, database: &impl Statements, id: BatchId) -> Result<(), Error> {
        if self.budget.is_some_and(|budget| !(budget.is_finite() && budget > 0.0)) {
            return Err(Error::config("a budget is a number above 0"));
        }
        let store = query(
            "UPDATE federation.batches
             SET budget = coalesce($2::numeric, budget), max_dead = coalesce($3, max_dead),
                 paused = CASE WHEN paused = 'budget' AND $2::numeric > budget OR paused = 'max_dead' AND $3 > max_dead
                               THEN NULL ELSE paused END
             WHERE id = $1",
        );
        let max_dead = self.max_dead.map(|it| i64::try_from(it.get()).unwrap_or(i64::MAX));
        database.execute(store.bind(id.0).bind(self.budget).bind(max_dead)).await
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
        let id = self.id().await?;
        self.expect_not_cancelled(&self.database, id).await?;
        let pause = query(
            "UPDATE federation.batches SET paused = 'requested' WHERE id = $1 AND paused IS NULL",
        );
        self.database.execute(pause.bind(id.0)).await
    }

    /// Lifts a pause, and sets any new limits. While the batch is still at a limit this
    /// fails as [`ErrorKind::Config`](crate::ErrorKind::Config), and changes nothing.
    pub async fn resume(&self) -> Result<(), Error> {
        let id = self.id().await?;
        let transaction = self.database.begin().await?;
        self.limits.store(&transaction, id).await?;
        self.expect_not_cancelled(&transaction, id).await?;
        let lift = query("UPDATE federation.batches SET paused = NULL WHERE id = $1");
        transaction.execute(lift.bind(id.0)).await?;
        if let Some(reason) = enforce_limits(&transaction, id).await? {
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
        self.feed(id).await.map_err(|error| {
            error.context("the batch is resumed, and its workers will send its jobs")
        })
    }

    /// Cancels all its pending jobs and their follow-ups, for good. None starts after
    /// this returns, and the running ones are [told to stop](crate::Context::cancelled).
    pub async fn cancel(&self) -> Result<(), Error> {
        let id = self.id().await?;
        // This alone stops the batch, whatever its size. The rest brings its rows into line.
        let cancel = query(
            "UPDATE federation.batches
             SET cancelled_at = coalesce(cancelled_at, now()), feed_window = 0, paused = NULL WHERE id = $1",
        );
        self.database.execute(cancel.bind(id.0)).await?;
        while mark_cancelled(&self.database, id, Rows::NotHeld).await? {}
        let deadline = Instant::now() + MARKING_TIME;
        while mark_cancelled(&self.database, id, Rows::Held).await? && Instant::now() < deadline {}
        Ok(())
    }

    pub(super) fn cancelled_error(&self) -> Error {
        Error::config(format!("batch {:?} is cancelled: forget it, or use another name", self.name))
    }

    /// Returns why the batch is paused, if it is.
    pub(super) async fn expect_not_cancelled(
        &self,
        database: &impl Statements,
        id: BatchId,
    ) -> Result<Option<PauseReason>, Error> {
        let row =
            query("SELECT cancelled_at IS NOT NULL, paused FROM federation.batches WHERE id = $1");
        match database.optional::<(bool, Option<String>)>(row.bind(id.0)).await? {
            Some((true, _)) => Err(self.cancelled_error()),
            row => Ok(row.and_then(|(_, paused)| paused).as_deref().map(PauseReason::named)),
        }
    }
}

/// Pauses a batch that is at one of its limits. Returns the reason if it did.
pub(super) async fn enforce_limits(
    database: &impl Statements,
    id: BatchId,
) -> Result<Option<PauseReason>, Error> {
    let pause = query(
        "UPDATE federation.batches SET paused = CASE WHEN cost >= budget THEN 'budget' ELSE 'max_dead' END
         WHERE id = $1 AND paused IS NULL AND cancelled_at IS NULL AND (cost >= budget OR max_dead IS NOT NULL
             AND max_dead <= (SELECT count(*) FROM federation.jobs WHERE batch = $1 AND state = 'dead'))
         RETURNING paused",
    );
    let paused: Option<(String,)> = database.optional(pause.bind(id.0)).await?;
    Ok(paused.map(|(name,)| PauseReason::named(&name)))
}

/// Which pending rows of a cancelled batch to mark.
#[derive(Clone, Copy)]
pub(super) enum Rows {
    Held,
    NotHeld,
}

/// Marks the next rows of a cancelled batch, as `federation.cancel` does. Returns whether
/// there may be more.
pub(super) async fn mark_cancelled(
    database: &Database,
    id: BatchId,
    rows: Rows,
) -> Result<bool, Error> {
    macro_rules! mark {
        ($which:literal) => {
            concat!(
                "WITH marked AS (
                     UPDATE federation.jobs
                     SET cancelled_at = now(), epoch = epoch + 1,
                         state = CASE WHEN lease_until > now() THEN state ELSE 'cancelled' END,
                         finished_at = CASE WHEN lease_until > now() THEN NULL ELSE now() END
                     WHERE batch = $1 AND id = ANY(ARRAY(SELECT id FROM federation.jobs WHERE batch = $1 AND ",
                $which,
                ")) RETURNING 1) SELECT count(*) FROM marked"
            )
        };
    }
    let mark = query(match rows {
        Rows::Held => mark!("state = 'held' ORDER BY queue, seq LIMIT $2 FOR UPDATE SKIP LOCKED"),
        Rows::NotHeld => mark!(
            "(state = 'queued' OR state = 'scheduled' OR state = 'waiting') AND cancelled_at IS NULL
             LIMIT $2 FOR UPDATE SKIP LOCKED"
        ),
    });
    let (marked,): (i64,) = database.one(mark.bind(id.0).bind(STEP)).await?;
    Ok(marked == STEP)
}
