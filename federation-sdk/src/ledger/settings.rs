//! A batch's own row, and the limits at which it pauses itself.

use std::{
    fmt,
    num::{NonZeroU16, NonZeroU64},
};

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::state::BatchId;
use crate::{
    error::{Error, ErrorKind},
    postgres::{Statements, named, row},
};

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
        /// During a pilot, how many records wait for its end.
        pub pilot_rest: Option<u64>,
        pub origin: Option<String>,
        pub refused_estimate: Option<f64>,
    }
}

pub(super) async fn settings(database: &impl Statements, name: &str) -> Result<Settings, Error> {
    database.optional(sql!("batch_settings").bind(name)).await?.ok_or_else(|| {
        let text =
            format!("there is no batch {name:?}: `fedctl batch list` shows those that exist");
        Error::new(ErrorKind::NotFound, text)
    })
}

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
        /// Its pilot has run, and its status has a quote.
        Pilot = "pilot",
    }
}

impl fmt::Display for PauseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Requested => "it was paused on request",
            Self::Budget => "its cost has reached its budget",
            Self::MaxDead => "it has reached its limit of dead jobs",
            Self::Pilot => "its pilot has run",
        })
    }
}

/// The limits to set at the next submit or resume. `None` leaves one as it is.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Limits {
    pub window: Option<NonZeroU16>,
    pub weight: Option<NonZeroU16>,
    pub pilot: Option<NonZeroU16>,
    pub budget: Option<f64>,
    pub max_dead: Option<NonZeroU64>,
}

impl Limits {
    pub(super) fn describe(self) -> Option<String> {
        let budget = self.budget.map(|amount| format!("budget {amount}"));
        let max_dead = self.max_dead.map(|jobs| format!("at most {jobs} dead"));
        budget.into_iter().chain(max_dead).reduce(|all, next| format!("{all}, {next}"))
    }

    fn checked_max_dead(self) -> Result<Option<i64>, Error> {
        if self.budget.is_some_and(|budget| !(budget.is_finite() && budget > 0.0)) {
            return Err(Error::invalid("a budget is a number above 0"));
        }
        Ok(self.max_dead.map(|it| i64::try_from(it.get()).unwrap_or(i64::MAX)))
    }

    /// Sets the budget and the limit of dead jobs, or removes those that it lacks. It lifts no pause.
    pub(super) async fn replace(
        self,
        database: &impl Statements,
        id: BatchId,
    ) -> Result<(), Error> {
        database
            .execute(
                sql!("replace_limits").bind(id.0).bind(self.budget).bind(self.checked_max_dead()?),
            )
            .await?;
        enforce_limits(database, id).await.map(drop)
    }

    /// Lifts a pause at a limit that is raised, or with `is_resume` any pause. Returns the limit
    /// that pauses the batch now. It locks the batch's row, so it comes last in a long transaction.
    pub(super) async fn store(
        self,
        database: &impl Statements,
        id: BatchId,
        is_resume: bool,
    ) -> Result<Option<PauseReason>, Error> {
        let max_dead = self.checked_max_dead()?;
        let window = self.window.filter(|_| !is_resume).map(|it| i32::from(it.get()));
        let set = sql!("set_limits").bind(id.0).bind(self.budget).bind(max_dead);
        database
            .execute(
                set.bind(window).bind(is_resume).bind(self.weight.map(|it| i32::from(it.get()))),
            )
            .await?;
        enforce_limits(database, id).await
    }
}

/// Pauses a batch that is at one of its limits. Returns the reason if it did.
pub(super) async fn enforce_limits(
    database: &impl Statements,
    id: BatchId,
) -> Result<Option<PauseReason>, Error> {
    Ok(database.values(sql!("enforce_limits").bind(id.0)).await?.pop())
}
