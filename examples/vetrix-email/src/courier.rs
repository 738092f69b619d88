//! The one attempt path, which inline sends, the consumer and the poller share.

use std::{sync::Arc, time::Duration};

use sqlx::PgPool;
use tokio::{sync::Semaphore, time::timeout};
use uuid::Uuid;

use crate::{
    config::AppConfig,
    deliveries::{self, Claim, Claimant, Ending, Turn},
    mail,
    smtp::{Failure, Smtp},
};

const INLINE_SENDS: u32 = 4;
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

pub struct Courier {
    pub config: AppConfig,
    pub database: PgPool,
    smtp: Smtp,
    inline: Semaphore,
}

impl Courier {
    pub fn new(config: AppConfig, database: PgPool, smtp: Smtp) -> Self {
        Self { config, database, smtp, inline: Semaphore::new(INLINE_SENDS as usize) }
    }

    /// Claims a row, sends it and notes the ending. `None` if the claim was lost.
    /// `turn` says who follows an ending that leaves the row queued.
    pub async fn attempt(
        &self,
        id: Uuid,
        by: Claimant,
        turn: impl Fn(&Ending) -> Turn,
    ) -> sqlx::Result<Option<Ending>> {
        let Some(claim) =
            deliveries::claim(&self.database, id, by, self.config.claim_timeout).await?
        else {
            return Ok(None);
        };
        let (ending, connection) = match self.send(&claim).await {
            Ok(connection) => (Ending::Sent, Some(connection)),
            Err(failure) => (self.judge(failure, claim.attempts + 1), None),
        };
        // A sent email that stays claimed would go again, so this outlasts a short outage.
        for tries_left in (0..10).rev() {
            match claim.release(&self.database, &ending, turn(&ending)).await {
                Ok(()) => break,
                Err(err) if tries_left == 0 => {
                    tracing::error!(%id, %err, "vetrix: email attempt was not recorded")
                }
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
        match &ending {
            Ending::Sent => tracing::debug!(%id, "vetrix: email sent"),
            Ending::Failed(err) => tracing::error!(%id, err, "vetrix: email failed"),
            Ending::Retry { error: err, .. } | Ending::Outage(err) => {
                tracing::warn!(%id, err, "vetrix: email not sent yet")
            }
        }
        if let Some(mut connection) = connection {
            let _ = timeout(Duration::from_secs(2), connection.quit()).await;
        }
        Ok(Some(ending))
    }

    async fn send(
        &self,
        claim: &Claim,
    ) -> Result<lettre::transport::smtp::client::AsyncSmtpConnection, Failure> {
        let message = mail::compose(
            &self.config,
            claim.id,
            &claim.recipient,
            &claim.content,
            claim.created_at.into(),
        );
        // It must end well before its claim does.
        let sent = timeout(
            self.config.claim_timeout * 2 / 3,
            self.smtp.send(&message.map_err(Failure::Permanent)?),
        )
        .await;
        sent.unwrap_or_else(|_| {
            Err(Failure::Transient("the SMTP server did not answer in time".into()))
        })
    }

    fn judge(&self, failure: Failure, attempt: i32) -> Ending {
        match failure {
            Failure::Outage(error) => Ending::Outage(error),
            Failure::Transient(error) if attempt < self.config.max_attempts.get().into() => {
                let wait = self
                    .config
                    .first_backoff
                    .saturating_mul(2u32.saturating_pow(attempt.unsigned_abs() - 1));
                Ending::Retry { error, wait: wait.min(LONGEST_BACKOFF) }
            }
            Failure::Transient(error) | Failure::Permanent(error) => Ending::Failed(error),
        }
    }

    /// With no bus. Whatever goes wrong, the poller is behind it.
    pub async fn send_inline(self: Arc<Self>, id: Uuid) {
        let Ok(_permit) = self.inline.acquire().await else { return };
        if let Err(err) = self.attempt(id, Claimant::Inline, |_| Turn::Poller).await {
            tracing::error!(%id, %err, "vetrix: email inline claim failed");
        }
    }

    /// Lets those under way end, and leaves the others to the next poller.
    pub async fn finish_inline_sends(&self) {
        self.inline.close();
        while self.inline.available_permits() < INLINE_SENDS as usize {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
