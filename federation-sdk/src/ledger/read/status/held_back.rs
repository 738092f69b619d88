//! The limits that a batch's jobs wait for.

use serde::Serialize;

use super::QueueCounts;
use crate::{error::Error, limits::settings, postgres::Database};

/// A service counts as refusing once it has taken no call for so many seconds.
const REFUSING: f64 = 5.0;

/// A limit that some of a batch's jobs wait for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeldBack {
    /// The limit's name, or the queue's.
    pub limit: String,
    /// The service's words, if it refuses every call.
    pub cause: Option<String>,
}

pub(super) async fn held_back(
    database: &Database,
    batch: &str,
    queues: &[QueueCounts],
) -> Result<Vec<HeldBack>, Error> {
    let mut found = Vec::new();
    for limit in settings::list(database, true).await? {
        if limit.usage.waiters.iter().any(|it| it.batch.as_deref() == Some(batch)) {
            let is_refusing = limit.usage.refused_seconds.is_none_or(|seconds| seconds > REFUSING);
            found.push(HeldBack {
                limit: limit.name,
                cause: limit.usage.cause.filter(|_| is_refusing),
            });
        }
    }
    for cap in settings::list_queues(database).await? {
        let has_ready_jobs = |it: &QueueCounts| {
            it.queue == cap.queue && it.pending > it.running + it.delayed + it.joining
        };
        if cap.running.is_some_and(|most| cap.in_use >= most) && queues.iter().any(has_ready_jobs) {
            found.push(HeldBack { limit: cap.queue, cause: None });
        }
    }
    found.dedup();
    Ok(found)
}
