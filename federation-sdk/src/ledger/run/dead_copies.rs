//! Copies dead jobs to their DLQ, where operators browse and replay them.

use chrono::{DateTime, Utc};
use federation_core::{
    QueueName,
    internal::{id_from_uuid, reason_named},
};
use futures_util::future::join_all;
use uuid::Uuid;

use super::{
    Feeder,
    feeder::{ROUND_BYTES, row_state, trace},
    stamp::stamp,
};
use crate::{
    amqp::{DeliveryState, Failure, Properties, Route, size_limit},
    error::Error,
    ledger::state::BatchId,
    postgres::{Statements, column, row},
    publish::{Message, Origin, PublishError},
};

row! {
    struct Dead {
        batch_id: BatchId,
        id: Uuid,
        epoch: i64,
        attempt: i64,
        crashes: i64,
        is_urgent: bool,
        reason: String,
        error: String,
        worker: Option<String>,
        finished_at: DateTime<Utc>,
        body: Vec<u8>,
        traceparent: Option<String>,
        tracestate: Option<String>,
        ledger: Uuid,
    }
}

/// Returns whether there were any. The rows stay locked until the broker has confirmed their
/// copies, so that no copy is lost and two processes do not both make one.
pub(super) async fn round(feeder: &Feeder, queue: &QueueName) -> Result<bool, Error> {
    // This waits for the broker, so that the transaction need not.
    feeder.publishing.has_queue(queue).await?;
    let transaction = feeder.database.begin().await?;
    let jobs: Vec<Dead> =
        transaction.all(sql!("dead_to_copy").bind(queue.as_str()).bind(ROUND_BYTES)).await?;
    let results = join_all(jobs.iter().map(|job| copy(feeder, job, queue))).await;
    let limit = results.iter().find_map(|it| size_limit(&it.as_ref().err()?.to_string()));
    let is_over = |job: &Dead| limit.is_some_and(|limit| job.body.len() > limit);
    let copied: Vec<_> =
        jobs.iter().zip(&results).filter(|(job, it)| it.is_ok() || is_over(job)).collect();
    let note = sql!("note_copies").bind(column(&copied, |(job, _)| job.batch_id.0));
    transaction.execute(note.bind(column(&copied, |(job, _)| job.id))).await?;
    transaction.commit().await?;
    results.into_iter().collect::<Result<(), _>>().map_err(PublishError::into_error)?;
    Ok(!jobs.is_empty())
}

async fn copy(feeder: &Feeder, job: &Dead, queue: &QueueName) -> Result<(), PublishError> {
    let state = DeliveryState {
        epoch: Some(job.epoch),
        stamp: Some(stamp(job.ledger, job.finished_at, &job.body)),
        trace: trace(&job.traceparent, &job.tracestate),
        failure: Some(Failure {
            reason: Some(reason_named(&job.reason)),
            error: job.error.clone(),
            queue: Some(queue.to_string()),
            at: Some(job.finished_at.into()),
            worker: job.worker.clone(),
        }),
        ..row_state(job.attempt, job.crashes, job.is_urgent)
    };
    let id = id_from_uuid(job.id);
    let (route, properties) = (Route::Dead(queue.domain()), Properties::fresh(id, &state));
    let message = Message { id, route, body: &job.body, properties, origin: Origin::Producer };
    feeder.publishing.send(&message).await
}
