//! The job that names an email, and the handler that sends it.

use std::{sync::Arc, time::Duration};

use federation_sdk::{
    Context, Handler, Job, JobError, JobResult, PublishError, PublishOptions, Publisher,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use uuid::Uuid;

use crate::{
    deliveries::{self, AttemptOutcome, Claimant, NextAttempt},
    mailer::Mailer,
    settings,
};

/// Asks for one attempt at an email. All else is in its row.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "email.deliveries")]
pub struct SendEmail {
    /// A row of `email_deliveries`.
    delivery_id: Uuid,
}

impl Job for SendEmail {
    const QUEUE: &'static str = "email.deliveries";
}

/// Publishes a job that is due after `wait`. If that fails, the poller sends the email.
pub async fn enqueue(
    publisher: &Publisher,
    database: &PgPool,
    delivery_id: Uuid,
    wait: Duration,
) -> Result<(), PublishError> {
    let published = publisher
        .publish_with(&SendEmail { delivery_id }, PublishOptions::new().with_delay(wait))
        .await;
    if published.is_err() {
        // If this write fails too, the poller still takes the row once its delay is over.
        let _ = deliveries::hand_to_poller(database, delivery_id).await;
    }
    published.map(drop)
}

pub struct Consumer {
    pub mailer: Arc<Mailer>,
    pub publisher: Publisher,
}

impl Handler for Consumer {
    type Job = SendEmail;

    async fn handle(&self, SendEmail { delivery_id }: SendEmail, ctx: &Context) -> JobResult {
        if delivery_id.is_nil() {
            tracing::warn!(message_id = %ctx.id(), "vetrix: email consumer parking message with nil delivery id");
            return Err(JobError::dead_letter("the delivery id is nil"));
        }
        let settings = settings::load_or_default(&self.mailer.database).await;
        let next = |outcome: &AttemptOutcome| match outcome {
            // A wait queue can hold a job about twice as long as asked, so the poller allows for that.
            AttemptOutcome::Retry { wait, .. } if settings.broker_retry() => {
                NextAttempt::Broker(*wait + settings.poller_delay())
            }
            AttemptOutcome::Outage(_) => NextAttempt::Broker(settings.poller_delay()),
            _ => NextAttempt::Poller,
        };
        match self.mailer.attempt(delivery_id, Claimant::Consumer, next).await {
            Err(err) => {
                tracing::error!(%delivery_id, %err, "vetrix: email consumer claim failed");
                return Err(JobError::unavailable(err));
            }
            Ok(None) => tracing::debug!(%delivery_id, "vetrix: email consumer claim miss (no-op)"),
            Ok(Some(AttemptOutcome::Outage(cause))) => return Err(JobError::unavailable(cause)),
            Ok(Some(AttemptOutcome::Retry { wait, .. })) if settings.broker_retry() => {
                if let Err(err) =
                    enqueue(&self.publisher, &self.mailer.database, delivery_id, wait).await
                {
                    tracing::error!(%delivery_id, %err, "vetrix: email consumer re-publish failed; poller will reconcile");
                }
            }
            Ok(Some(_)) => {}
        }
        Ok(())
    }
}
