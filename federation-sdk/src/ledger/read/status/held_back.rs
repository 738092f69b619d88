//! The limits that a batch's jobs wait for.

use serde::Serialize;

use super::QueueCounts;
use crate::{
    error::Error,
    ledger::state::BatchId,
    limits::settings,
    postgres::{Database, Statements},
};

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
    id: BatchId,
    batch: &str,
    queues: &[QueueCounts],
) -> Result<Vec<HeldBack>, Error> {
    let mut found = Vec::new();
    for limit in settings::list(database, true).await? {
        if limit.usage.waiters.iter().any(|it| it.batch.as_deref() == Some(batch)) {
            found.push(HeldBack { cause: limit.refusal().map(str::to_owned), limit: limit.name });
        }
    }
    for cap in settings::list_queues(database).await? {
        let has_ready_jobs = |it: &QueueCounts| {
            it.queue == cap.queue && it.pending > it.running + it.delayed + it.joining
        };
        let Some(stage) = queues.iter().find(|it| has_ready_jobs(it)) else { continue };
        if cap.running.is_some_and(|most| cap.in_use >= most)
            || cap.running_per_partition.is_some()
                && stage.running == 0
                && database.value(sql!("has_ready_partition").bind(id.0).bind(&cap.queue)).await?
        {
            found.push(HeldBack { limit: cap.queue, cause: None });
        }
    }
    found.dedup();
    Ok(found)
}
