//! The table `email_deliveries`: the truth about every email.

use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde_json::Value;
use sqlx::{
    ConnectOptions, PgPool, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
    postgres::{PgConnectOptions, PgPoolOptions},
};
use uuid::Uuid;

use crate::config::secret_url;

pub async fn connect(url: &str) -> Result<PgPool> {
    let options = PgConnectOptions::from_url(&secret_url("DATABASE_URL", url)?)
        .context("DATABASE_URL is not Postgres's")?;
    let pool = PgPoolOptions::new().acquire_timeout(Duration::from_secs(5));
    let pool = pool
        .connect_with(options)
        .await
        .context("cannot connect to the database of DATABASE_URL")?;
    let first = include_str!("../migrations/1.sql").into_sql_str();
    let migrations = vec![Migration::new(
        1,
        "deliveries and settings".into(),
        MigrationType::Simple,
        first,
        false,
    )];
    Migrator::with_migrations(migrations)
        .run(&pool)
        .await
        .context("cannot migrate the database")?;
    Ok(pool)
}

/// Who is to make a row's next attempt.
#[derive(Debug, Clone, Copy)]
pub enum Turn {
    Poller,
    /// A job. If none has come this long after the backoff, the poller steps in.
    Broker(Duration),
}

impl Turn {
    /// `in_broker`, and the seconds that the poller stays away.
    fn columns(self) -> (bool, f64) {
        match self {
            Self::Poller => (false, 0.0),
            Self::Broker(head_start) => (true, head_start.as_secs_f64()),
        }
    }
}

pub async fn insert(
    database: &PgPool,
    recipient: &str,
    content: &Value,
    turn: Turn,
) -> sqlx::Result<Uuid> {
    let (id, (in_broker, head_start)) = (Uuid::now_v7(), turn.columns());
    let query = sqlx::query(
        "INSERT INTO email_deliveries (id, recipient, content, in_broker, next_retry_at)
         VALUES ($1, $2, $3, $4, now() + make_interval(secs => $5))",
    );
    query
        .bind(id)
        .bind(recipient)
        .bind(content)
        .bind(in_broker)
        .bind(head_start)
        .execute(database)
        .await?;
    Ok(id)
}

/// No job is coming, so the poller need not wait for one.
pub async fn end_head_start(database: &PgPool, id: Uuid) -> sqlx::Result<()> {
    let query = sqlx::query(
        "UPDATE email_deliveries SET next_retry_at = not_before WHERE id = $1 AND status = 'queued'",
    );
    query.bind(id).execute(database).await.map(drop)
}

pub async fn due(database: &PgPool) -> sqlx::Result<Vec<Uuid>> {
    let query = sqlx::query_scalar(
        "SELECT id FROM email_deliveries WHERE status IN ('queued', 'sending') AND next_retry_at <= now()
         ORDER BY next_retry_at LIMIT 100",
    );
    query.fetch_all(database).await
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
    /// Those before this one.
    pub attempts: i32,
    pub created_at: DateTime<Utc>,
}

/// The one way to a row. `None` if it is sent, failed, not due or somebody else's.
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
    let row = query.fetch_optional(database).await?;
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
pub enum Ending {
    Sent,
    Failed(String),
    Retry {
        error: String,
        wait: Duration,
    },
    /// No email can be sent just now. It spends no attempt.
    Outage(String),
}

impl Claim {
    /// Ends the claim. That it was sent is noted even if the claim has expired.
    pub async fn release(
        &self,
        database: &PgPool,
        ending: &Ending,
        turn: Turn,
    ) -> sqlx::Result<()> {
        let (status, spent, error, wait) = match ending {
            Ending::Sent => ("sent", 1, None, Duration::ZERO),
            Ending::Failed(error) => ("failed", 1, Some(error), Duration::ZERO),
            Ending::Retry { error, wait } => ("queued", 1, Some(error), *wait),
            Ending::Outage(error) => ("queued", 0, Some(error), Duration::ZERO),
        };
        let (in_broker, head_start) = turn.columns();
        let query = sqlx::query(
            "UPDATE email_deliveries
             SET status = $3, attempts = attempts + $4, last_error = $5, claim = NULL,
                 not_before = now() + make_interval(secs => $6), in_broker = $7 AND $3 = 'queued',
                 next_retry_at = CASE WHEN $3 = 'queued' THEN now() + make_interval(secs => $6 + $8) END,
                 sent_at = CASE WHEN $3 = 'sent' THEN now() END
             WHERE id = $1 AND (claim = $2 OR $3 = 'sent' AND status <> 'sent')",
        );
        let query = query.bind(self.id).bind(self.token).bind(status).bind(spent);
        let query = query.bind(error.map(|error| error.replace('\0', ""))).bind(wait.as_secs_f64());
        query.bind(in_broker).bind(head_start).execute(database).await.map(drop)
    }
}

/// One row, without its content.
pub async fn describe(database: &PgPool, id: Uuid) -> sqlx::Result<Option<Value>> {
    let query = sqlx::query_scalar(
        "SELECT to_jsonb(shown) FROM (
             SELECT id, recipient AS to, status, attempts, next_retry_at, last_error, created_at, sent_at
             FROM email_deliveries WHERE id = $1
         ) AS shown",
    );
    query.bind(id).fetch_optional(database).await
}

/// The rows by status, and `EmailPollerReconcile`.
pub async fn counts(database: &PgPool) -> sqlx::Result<Value> {
    let query = sqlx::query_scalar(
        r#"SELECT to_jsonb(counts) FROM (
               SELECT count(*) FILTER (WHERE status = 'queued') AS queued,
                      count(*) FILTER (WHERE status = 'sending') AS sending,
                      count(*) FILTER (WHERE status = 'sent') AS sent,
                      count(*) FILTER (WHERE status = 'failed') AS failed,
                      coalesce(sum(reconciled), 0) AS "EmailPollerReconcile"
               FROM email_deliveries
           ) AS counts"#,
    );
    query.fetch_one(database).await
}
