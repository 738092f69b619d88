//! Deletes the tracked jobs that ended long ago, in small steps.

use std::time::{Duration, Instant};

use federation_core::QueueName;
use uuid::Uuid;

use crate::{
    error::Error,
    ledger::state::BatchId,
    postgres::{Database, Statements, row},
};

const STEP: i64 = 500;

row! {
    struct Prunable {
        ids: Vec<Uuid>,
        seen: i64,
    }
}

/// Stops after about `time`.
pub(in crate::ledger) async fn prune(
    database: &Database,
    queue: &QueueName,
    retention: Duration,
    time: Duration,
) -> Result<(), Error> {
    // About 1,000 years, which a timestamp can still subtract.
    let (retention, began) = (retention.as_secs_f64().min(3e10), Instant::now());
    let mut has_more: bool =
        database.value(sql!("has_prunable").bind(queue.as_str()).bind(retention)).await?;
    while has_more && began.elapsed() < time {
        let transaction = database.begin().await?;
        let next = sql!("prunable").bind(queue.as_str()).bind(retention).bind(STEP);
        let Prunable { ids, seen } = transaction.one(next).await?;
        transaction.execute(sql!("delete_jobs").bind(BatchId::TRACKED.0).bind(ids)).await?;
        transaction.commit().await?;
        has_more = seen == STEP;
    }
    Ok(())
}
