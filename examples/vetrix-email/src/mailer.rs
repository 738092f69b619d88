//! Makes one attempt at an email. Inline sends, the consumer and the poller all come here.

use std::{pin::pin, sync::Arc, time::Duration};

use lettre::transport::smtp::client::AsyncSmtpConnection;
use sqlx::PgPool;
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit, watch},
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{
    config::{AppConfig, LONGEST_BACKOFF},
    deliveries::{self, AttemptOutcome, Claim, Claimant, NextAttempt},
    message,
    smtp::{self, Failure, Smtp},
};

/// How many emails the poller and inline sends may have in progress together.
const DIRECT_SENDS: usize = 5;
const QUIT_TIMEOUT: Duration = Duration::from_secs(2);

/// How far the process is with stopping.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Running,
    /// No new send begins. An email that is being transmitted may finish.
    Draining,
    /// Every send is given up, and its row is queued again.
    Aborting,
}

pub struct Mailer {
    pub config: AppConfig,
    pub database: PgPool,
    /// Starts the poller's next round at once.
    pub wake_poller: Notify,
    smtp: Smtp,
    direct_sends: Semaphore,
    phase: watch::Sender<Phase>,
}

impl Mailer {
    pub fn new(config: AppConfig, database: PgPool, smtp: Smtp) -> Self {
        Self {
            config,
            database,
            wake_poller: Notify::new(),
            smtp,
            direct_sends: Semaphore::new(DIRECT_SENDS),
            phase: watch::Sender::new(Phase::Running),
        }
    }

    pub fn enter(&self, phase: Phase) {
        self.direct_sends.close();
        self.phase.send_replace(phase);
    }

    /// Completes once the process is in `phase` or past it.
    pub async fn reached(&self, phase: Phase) {
        // We hold the sender, so waiting cannot fail.
        let _ = self.phase.subscribe().wait_for(|current| *current >= phase).await;
    }

    /// Claims a row, sends it and records the outcome. `None` if the row could not be claimed.
    /// `next` says who makes the next attempt, if the outcome leaves the row queued.
    pub async fn attempt(
        &self,
        id: Uuid,
        by: Claimant,
        next: impl Fn(&AttemptOutcome) -> NextAttempt,
    ) -> sqlx::Result<Option<AttemptOutcome>> {
        let Some(claim) =
            deliveries::claim(&self.database, id, by, self.config.claim_timeout).await?
        else {
            return Ok(None);
        };
        let mut connection = None;
        let outcome = tokio::select! {
            biased;
            outcome = self.send(&claim, &mut connection) => outcome,
            () = self.renew_until_lost(&claim) => AttemptOutcome::Interrupted,
            () = self.reached(Phase::Aborting) => AttemptOutcome::Interrupted,
        };
        self.record(&claim, &outcome, next(&outcome)).await;
        // QUIT comes after the record, so that a slow reply to it cannot cause a second copy.
        if let Some(mut connection) = connection {
            let _ = timeout(QUIT_TIMEOUT, connection.quit()).await;
        }
        Ok(Some(outcome))
    }

    /// Leaves the connection in `finished` if the conversation came to an end.
    async fn send(
        &self,
        claim: &Claim,
        finished: &mut Option<AsyncSmtpConnection>,
    ) -> AttemptOutcome {
        let Claim { id, recipient, content, created_at, .. } = claim;
        let message =
            match message::compose(&self.config, *id, recipient, content, (*created_at).into()) {
                Ok(message) => message,
                Err(error) => return AttemptOutcome::Failed(error),
            };
        let opened = tokio::select! {
            opened = self.open(claim) => opened,
            () = self.reached(Phase::Draining) => return AttemptOutcome::Interrupted,
        };
        let sent = async {
            let mut connection = opened?;
            let sent = smtp::transmit(&mut connection, &self.config, &message).await;
            *finished = Some(connection);
            sent
        };
        sent.await.map_or_else(
            |failure| self.outcome_of(failure, claim.attempts + 1),
            |()| AttemptOutcome::Sent,
        )
    }

    /// A server has minutes to greet us. Operators are told of its silence long before that.
    async fn open(&self, claim: &Claim) -> Result<AsyncSmtpConnection, Failure> {
        let mut opening = pin!(self.smtp.open(&self.config));
        if let Ok(opened) = timeout(self.config.degraded_after, &mut opening).await {
            return opened;
        }
        let cause = format!("{}: the SMTP server has not answered yet", self.smtp.address());
        // If this write fails, the outage is still recorded when the wait ends.
        let _ = claim.report_outage(&self.database, &cause).await;
        opening.await
    }

    /// Keeps the claim from expiring during a slow send. Returns if another process has taken it.
    async fn renew_until_lost(&self, claim: &Claim) {
        loop {
            sleep(self.config.claim_timeout / 3).await;
            match claim.renew(&self.database, self.config.claim_timeout).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(err) => tracing::warn!(id = %claim.id, %err, "vetrix: email claim not renewed"),
            }
        }
    }

    async fn record(&self, claim: &Claim, outcome: &AttemptOutcome, next: NextAttempt) {
        let id = claim.id;
        // A sent email that stays claimed would go again, so the write outlasts a short outage.
        for tries_left in (0..10).rev() {
            match claim.release(&self.database, outcome, next).await {
                Ok(()) => break,
                Err(err) if tries_left == 0 => {
                    tracing::error!(%id, %err, "vetrix: email attempt was not recorded")
                }
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
        match outcome {
            AttemptOutcome::Sent => tracing::debug!(%id, "vetrix: email sent"),
            AttemptOutcome::Failed(err) => tracing::error!(%id, err, "vetrix: email failed"),
            AttemptOutcome::Retry { error: err, .. } | AttemptOutcome::Outage(err) => {
                tracing::warn!(%id, err, "vetrix: email not sent yet")
            }
            AttemptOutcome::Interrupted => tracing::warn!(%id, "vetrix: email send interrupted"),
        }
    }

    fn outcome_of(&self, failure: Failure, attempt: i32) -> AttemptOutcome {
        match failure {
            Failure::Outage(error) => AttemptOutcome::Outage(error),
            Failure::Transient(error) if attempt < self.config.max_attempts.get().into() => {
                let wait = self
                    .config
                    .first_backoff
                    .saturating_mul(2u32.saturating_pow(attempt.unsigned_abs() - 1));
                AttemptOutcome::Retry { error, wait: wait.min(LONGEST_BACKOFF) }
            }
            Failure::Transient(error) | Failure::Permanent(error) => AttemptOutcome::Failed(error),
        }
    }

    /// Waits for room for one more send without the broker. `None` once the process is stopping.
    pub async fn direct_send_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.direct_sends.acquire().await.ok()
    }

    /// Sends a new email when there is no bus. If this fails, the poller tries again.
    pub async fn send_inline(self: Arc<Self>, id: Uuid) {
        let Some(_permit) = self.direct_send_permit().await else { return };
        if let Err(err) = self.attempt(id, Claimant::Inline, |_| NextAttempt::Poller).await {
            tracing::error!(%id, %err, "vetrix: email inline claim failed");
        }
    }

    /// Completes when the poller and inline sends have no email in progress.
    pub async fn direct_sends_ended(&self) {
        while self.direct_sends.available_permits() < DIRECT_SENDS {
            sleep(Duration::from_millis(20)).await;
        }
    }
}
