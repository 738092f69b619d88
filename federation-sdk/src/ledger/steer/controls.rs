//! Pauses, resumes and cancels one batch, and sets its limits.

use std::{
    num::{NonZeroU16, NonZeroU64},
    time::{Duration, Instant},
};

use crate::{
    error::Error,
    ledger::{Batch, PauseReason, pilot, settings::Limits, state::Transition},
    postgres::Statements,
};

/// How long a cancel goes on marking rows. The workers' upkeep marks the rest.
const MARKING_TIME: Duration = Duration::from_millis(500);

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

    /// Makes the next submit or rerun run only so many records, drawn at random, through every stage.
    /// The batch then pauses with a [quote](crate::BatchStatus::quote). At a resume, it makes the pilot larger.
    #[must_use]
    pub fn with_pilot(mut self, records: NonZeroU16) -> Self {
        self.limits.pilot = Some(records);
        self
    }

    /// Starts no more of its jobs until [`resume`](Self::resume), while its queues go on.
    /// The running ones finish, and those in the broker go back to the ledger unrun.
    pub async fn pause(&self) -> Result<(), Error> {
        let id = self.open_settings(&self.database).await?.id;
        self.database.execute(sql!("pause_batch").bind(id.0)).await?;
        self.record("batch pause", None).await
    }

    /// Lifts a pause, and sets any new limits. While the batch is still at a limit this
    /// fails as [`ErrorKind::Conflict`](crate::ErrorKind::Conflict), and changes nothing.
    ///
    /// It ends a pilot, unless the batch was paused for another reason.
    pub async fn resume(&self) -> Result<(), Error> {
        let transaction = self.database.begin().await?;
        let mut settings = self.open_settings(&transaction).await?;
        if settings.pilot_rest.is_some() {
            // A submit that is under way would leave its records held.
            transaction.execute(sql!("take_submit_turn").bind(&self.name)).await?;
            settings = self.open_settings(&transaction).await?;
        }
        let id = settings.id;
        match (settings.pilot_rest, self.limits.pilot) {
            (None, Some(_)) => return Err(pilot::has_started(&self.name)),
            (Some(_), size @ Some(_)) => pilot::draw(&transaction, id, size).await?,
            (Some(_), None) if settings.paused.is_none() => pilot::end(&transaction, id).await?,
            _ => {}
        }
        if let Some(reason) = self.limits.store(&transaction, id, true).await? {
            let advice = match reason {
                PauseReason::Budget => "resume it with a higher budget",
                _ => "mend its dead jobs first, or resume it with a higher limit",
            };
            let name = &self.name;
            return Err(Error::conflict(format!(
                "batch {name:?} cannot go on, since {reason}: {advice}"
            )));
        }
        transaction.commit().await?;
        self.record("batch resume", self.limits.describe().as_deref()).await?;
        self.feeder.feed_batch(id).await.map_err(|error| {
            error.context("the batch is resumed, and its workers will send its jobs")
        })
    }

    /// Replaces its budget and its limit of dead jobs, where `None` is no limit. A pause stays,
    /// even one at a limit that is gone, until [`resume`](Self::resume).
    pub async fn replace_limits(
        &self,
        budget: Option<f64>,
        max_dead: Option<NonZeroU64>,
    ) -> Result<(), Error> {
        let (id, limits) = (
            self.open_settings(&self.database).await?.id,
            Limits { budget, max_dead, ..<_>::default() },
        );
        limits.replace(&self.database, id).await?;
        self.record("batch limit", Some(limits.describe().as_deref().unwrap_or("no limits"))).await
    }

    /// Cancels all its pending jobs and their follow-ups, for good. None starts after
    /// this returns, and the running ones are [told to stop](crate::Context::cancelled).
    /// A batch that has ended stays as it is.
    pub async fn cancel(&self) -> Result<(), Error> {
        let id = self.id().await?;
        // This alone stops the batch, whatever its size. The rest brings its rows into line.
        if self.database.rows(sql!("cancel_batch").bind(id.0)).await?.is_empty() {
            return Ok(());
        }
        let (began, mark) = (Instant::now(), || Transition::CancelBatchRows.statement().bind(id.0));
        while self.database.value(mark()).await? && began.elapsed() < MARKING_TIME {}
        self.record("batch cancel", None).await
    }
}

/// Voids a queue's tickets, so that its jobs take their turns anew.
pub(crate) async fn recall_tickets(
    database: &crate::postgres::Database,
    queue: &federation_core::QueueName,
) -> Result<(), Error> {
    let now: chrono::DateTime<chrono::Utc> = database.value(sql!("now")).await?;
    let resend = crate::ledger::state::Transition::Resend
        .statement()
        .bind(queue.as_str())
        .bind(now)
        .bind(now);
    database
        .execute(resend.bind(None::<i64>).bind(None::<&str>).bind(None::<&str>).bind(0i16))
        .await
}
