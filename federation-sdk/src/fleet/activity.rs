//! The record of who did what, when and why.

use chrono::{DateTime, Utc};
use federation_core::internal::bounded;
use serde::Serialize;
use sqlx::query;

use super::FleetRecords;
use crate::{error::Error, postgres::Statements};

/// An action to record. Each text is cut to 2 KiB, and passwords in it are masked.
#[derive(Debug, Clone, Copy)]
pub struct NewActivity<'a> {
    /// The words of the command, such as `batch pause`.
    pub action: &'static str,
    /// The queue, worker, batch, job or schedule.
    pub subject: &'a str,
    /// Why, in the operator's words.
    pub reason: Option<&'a str>,
    /// What came of it, such as `cancelled 12 jobs`.
    pub detail: Option<&'a str>,
}

/// A recorded action. See [`NewActivity`].
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct Activity {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub actor: String,
    pub action: String,
    pub subject: String,
    pub reason: Option<String>,
    pub detail: Option<String>,
}

impl FleetRecords {
    /// Records what `actor` did.
    pub async fn record(&self, actor: &str, activity: NewActivity<'_>) -> Result<(), Error> {
        let insert = |text: fn(&str) -> String| {
            let stored = |value: &str| text(&bounded(value));
            query(
                "INSERT INTO federation.activity (actor, action, subject, reason, detail)
                 VALUES ($1, $2, $3, $4, $5)",
            )
            .bind(stored(actor))
            .bind(activity.action)
            .bind(stored(activity.subject))
            .bind(activity.reason.map(stored))
            .bind(activity.detail.map(stored))
        };
        self.database.all_with_text::<()>(insert).await.map(drop)
    }

    /// Up to `limit` actions with ids below `before`, newest first.
    pub async fn activity(&self, before: Option<i64>, limit: u32) -> Result<Vec<Activity>, Error> {
        let page = query(
            "SELECT id, at, actor, action, subject, reason, detail FROM federation.activity
             WHERE id < $1 ORDER BY id DESC LIMIT $2",
        );
        let rows = self.database.all(page.bind(before.unwrap_or(i64::MAX)).bind(i64::from(limit)));
        let activity = |(id, at, actor, action, subject, reason, detail)| Activity {
            id,
            at,
            actor,
            action,
            subject,
            reason,
            detail,
        };
        Ok(rows.await?.into_iter().map(activity).collect())
    }
}
