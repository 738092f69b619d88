//! Writes to the table `email_deliveries`, which has one row for each email.
//!
//! A process must claim a row before it sends the email, so only one sends it.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::Value;
use sqlx::PgPool;
use uuid::Uuid;

use crate::{config::LONGEST_BACKOFF, database::with_deadline};

/// Who is to make a row's next attempt.
#[derive(Debug, Clone, Copy)]
pub enum NextAttempt {
    Poller,
    /// A job from the broker. The poller's delay is given: if no job has come this long
    /// after the backoff, the poller takes the row.
    Broker(Duration),
}

impl NextAttempt {
    /// The value of `in_broker`, and the poller's delay in seconds.
    fn columns(self) -> (bool, f64) {
        match self {
            Self::Poller => (false, 0.0),
            Self::Broker(poller_delay) => (true, poller_delay.as_secs_f64()),
        }
    }
}

pub async fn insert(
    database: &PgPool,
    recipient: &str,
    content: &Value,
    next: NextAttempt,
) -> sqlx::Result<Uuid> {
    let (id, (in_broker, poller_delay)) = (Uuid::now_v7(), next.columns());
    let query = sqlx::query(
        "INSERT INTO email_deliveries (id, recipient, content, in_broker, next_retry_at)
         VALUES ($1, $2, $3, $4, now() + make_interval(secs => $5))",
    );
    let query = query.bind(id).bind(recipient).bind(content).bind(in_broker).bind(poller_delay);
    with_deadline(query.execute(database)).await?;
    Ok(id)
}

/// Ends the poller's delay for a row whose job could not be published.
pub async fn hand_to_poller(database: &PgPool, id: Uuid) -> sqlx::Result<()> {
    let query = sqlx::query(
        "UPDATE email_deliveries SET next_retry_at = not_before WHERE id = $1 AND status = 'queued'",
    );
    with_deadline(query.bind(id).execute(database)).await.map(drop)
}

/// Shortens the poller's delays that were set under a longer poll interval. A retry's delay
/// also includes its backoff, because a wait queue may be that much late.
pub async fn cap_poller_delays(
    database: &PgPool,
    poller_delay: Duration,
    first_backoff: Duration,
) -> sqlx::Result<()> {
    let query = sqlx::query(
        "UPDATE email_deliveries SET next_retry_at = capped.at FROM (
             SELECT id, at FROM email_deliveries,
                 LATERAL (SELECT not_before + make_interval(secs => $1 + CASE attempts
                              WHEN 0 THEN 0 ELSE least($2 * 2 ^ (attempts - 1), $3) END)) AS cap (at)
             WHERE status = 'queued' AND in_broker AND next_retry_at > now() AND next_retry_at > at
             FOR UPDATE OF email_deliveries SKIP LOCKED
         ) AS capped WHERE email_deliveries.id = capped.id",
    );
    let query = query.bind(poller_delay.as_secs_f64()).bind(first_backoff.as_secs_f64());
    with_deadline(query.bind(LONGEST_BACKOFF.as_secs_f64()).execute(database)).await.map(drop)
}

/// Queues one failed email again with fresh attempts, or all of them if `id` is `None`.
/// Returns how many were queued.
pub async fn resend_failed(database: &PgPool, id: Option<Uuid>) -> sqlx::Result<u64> {
    let query = sqlx::query(
        "UPDATE email_deliveries
         SET status = 'queued', attempts = 0, not_before = now(), next_retry_at = now()
         WHERE status = 'failed' AND ($1::uuid IS NULL OR id = $1)",
    );
    Ok(with_deadline(query.bind(id).execute(database)).await?.rows_affected())
}

/// The next emails that the poller should send, longest overdue first.
pub async fn due(database: &PgPool) -> sqlx::Result<Vec<Uuid>> {
    let query = sqlx::query_scalar(
        "SELECT id FROM email_deliveries WHERE status IN ('queued', 'sending') AND next_retry_at <= now()
         ORDER BY next_retry_at LIMIT 100",
    );
    with_deadline(query.fetch_all(database)).await
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claimant {
    Inline,
    Consumer,
    Poller,
}

/// A row that this process alone may send.
pub struct Claim {
    pub id: Uuid,
    token: Uuid,
    pub recipient: String,
    pub content: Value,
    /// How many attempts were made before this one.
    pub attempts: i32,
    pub created_at: DateTime<Utc>,
}

/// Claims a row until `timeout` has passed. `None` if it is sent, failed, not due, or
/// claimed already. Only the poller must wait for the poller's delay.
pub async fn claim(
    database: &PgPool,
    id: Uuid,
    by: Claimant,
    timeout: Duration,
) -> sqlx::Result<Option<Claim>> {
    let token = Uuid::new_v4();
    let query = sqlx::query_as(
        "UPDATE email_deliveries
         SET status = 'sending', claim = $2, next_retry_at = now() + make_interval(secs => $3),
             reconciled = reconciled + ($4 AND in_broker)::integer, in_broker = false
         WHERE id = $1 AND (status IN ('queued', 'sending') AND next_retry_at <= now()
                            OR status = 'queued' AND not_before <= now() AND NOT $4)
         RETURNING recipient, content, attempts, created_at",
    );
    let query = query.bind(id).bind(token).bind(timeout.as_secs_f64()).bind(by == Claimant::Poller);
    let row = with_deadline(query.fetch_optional(database)).await?;
    Ok(row.map(|(recipient, content, attempts, created_at)| Claim {
        id,
        token,
        recipient,
        content,
        attempts,
        created_at,
    }))
}

/// How an attempt ended.
#[derive(Debug)]
pub enum AttemptOutcome {
    Sent,
    Failed(String),
    Retry {
        error: String,
        wait: Duration,
    },
    /// The SMTP server is taking no email at all. No attempt is spent.
    Outage(String),
    /// The process is stopping, or has lost its claim. No attempt is spent.
    Interrupted,
}

impl Claim {
    /// Makes the claim last `timeout` from now. False if another process has taken the row.
    pub async fn renew(&self, database: &PgPool, timeout: Duration) -> sqlx::Result<bool> {
        let query = sqlx::query(
            "UPDATE email_deliveries SET next_retry_at = now() + make_interval(secs => $3)
             WHERE id = $1 AND claim = $2",
        );
        let query = query.bind(self.id).bind(self.token).bind(timeout.as_secs_f64());
        Ok(with_deadline(query.execute(database)).await?.rows_affected() == 1)
    }

    /// Records, for the admin pages of every process, that this email is held by an outage.
    pub async fn report_outage(&self, database: &PgPool, cause: &str) -> sqlx::Result<()> {
        let query = sqlx::query(
            "WITH held AS (
                 UPDATE email_deliveries SET last_error = $3 WHERE id = $1 AND claim = $2 RETURNING id
             )
             INSERT INTO email_outage (cause) SELECT $3 FROM held
             ON CONFLICT (is_only_row) DO UPDATE SET cause = $3, last_tried_at = now()",
        );
        let query = query.bind(self.id).bind(self.token).bind(cause.replace('\0', ""));
        with_deadline(query.execute(database)).await.map(drop)
    }

    /// Ends the claim and stores the outcome. A sent email is marked as sent even if the
    /// claim has expired, so that nobody sends it again.
    pub async fn release(
        &self,
        database: &PgPool,
        outcome: &AttemptOutcome,
        next: NextAttempt,
    ) -> sqlx::Result<()> {
        let (status, spent, error, wait) = match outcome {
            AttemptOutcome::Sent => ("sent", 1, None, Duration::ZERO),
            AttemptOutcome::Failed(error) => ("failed", 1, Some(error), Duration::ZERO),
            AttemptOutcome::Retry { error, wait } => ("queued", 1, Some(error), *wait),
            AttemptOutcome::Outage(error) => ("queued", 0, Some(error), Duration::ZERO),
            AttemptOutcome::Interrupted => ("queued", 0, None, Duration::ZERO),
        };
        if let AttemptOutcome::Outage(cause) = outcome {
            self.report_outage(database, cause).await?;
        }
        let (in_broker, poller_delay) = next.columns();
        let query = sqlx::query(
            "WITH ended AS (DELETE FROM email_outage WHERE $3 = 'sent')
             UPDATE email_deliveries
             SET status = $3, attempts = attempts + $4, claim = NULL,
                 last_error = CASE WHEN $3 <> 'sent' THEN coalesce($5, last_error) END,
                 not_before = now() + make_interval(secs => $6), in_broker = $7 AND $3 = 'queued',
                 next_retry_at = CASE WHEN $3 = 'queued' THEN now() + make_interval(secs => $6 + $8) END,
                 sent_at = CASE WHEN $3 = 'sent' THEN now() END
             WHERE id = $1 AND (claim = $2 OR $3 = 'sent' AND status <> 'sent')",
        );
        let query = query.bind(self.id).bind(self.token).bind(status).bind(spent);
        let query = query.bind(error.map(|error| error.replace('\0', ""))).bind(wait.as_secs_f64());
        with_deadline(query.bind(in_broker).bind(poller_delay).execute(database)).await.map(drop)
    }
}
