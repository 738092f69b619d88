//! Read-only queries for the API and the admin pages.

use serde_json::Value;
use sqlx::PgPool;
use uuid::Uuid;

use crate::database::with_deadline;

/// One email, without its content.
pub async fn email(database: &PgPool, id: Uuid) -> sqlx::Result<Option<Value>> {
    let query = sqlx::query_scalar(
        "SELECT to_jsonb(shown) FROM (
             SELECT id, recipient AS to, status, attempts, next_retry_at, last_error, created_at, sent_at
             FROM email_deliveries WHERE id = $1
         ) AS shown",
    );
    with_deadline(query.bind(id).fetch_optional(database)).await
}

/// The number of emails in each status, and `EmailPollerReconcile`.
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
    with_deadline(query.fetch_one(database)).await
}

/// Why no email can go out, as `cause` and `last_tried_at`. An outage is over once any
/// email is sent, or none is left waiting because of it.
pub async fn outage(database: &PgPool) -> sqlx::Result<Option<Value>> {
    let query = sqlx::query_scalar(
        "SELECT jsonb_build_object('cause', cause, 'last_tried_at', last_tried_at) FROM email_outage
         WHERE EXISTS (SELECT FROM email_deliveries
                       WHERE status IN ('queued', 'sending') AND last_error = cause)",
    );
    with_deadline(query.fetch_optional(database)).await
}

/// The error of the attempt whose retry is furthest off, if any email is waiting for a retry.
pub async fn retry_error(database: &PgPool) -> sqlx::Result<Option<String>> {
    let query = sqlx::query_scalar(
        "SELECT last_error FROM email_deliveries
         WHERE status = 'queued' AND attempts > 0 AND last_error IS NOT NULL
         ORDER BY next_retry_at DESC LIMIT 1",
    );
    with_deadline(query.fetch_optional(database)).await
}

/// The ten emails that failed last, each with `id`, `to` and `error`.
pub async fn latest_failures(database: &PgPool) -> sqlx::Result<Vec<Value>> {
    let query = sqlx::query_scalar(
        "SELECT jsonb_build_object('id', id, 'to', recipient, 'error', last_error)
         FROM email_deliveries WHERE status = 'failed' ORDER BY not_before DESC LIMIT 10",
    );
    with_deadline(query.fetch_all(database)).await
}
