//! The message that the ledger sends for a row: its ticket, or its copy for the DLQ.

use chrono::{DateTime, Utc};
use federation_core::{JobId, Priority, QueueName, Reason, internal::with_batch};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{
    amqp::{DeliveryState, Failure, Properties, Route, Stamp, size_limit},
    ledger::state::BatchId,
    observe::TraceContext,
    postgres::row,
    publish::{Message, Origin, PublishConnection, PublishError},
};

row! {
    pub(super) struct Outbound {
        pub batch_id: BatchId,
        pub id: JobId,
        pub seq: i64,
        pub epoch: i64,
        pub priority: Priority,
        pub body: Vec<u8>,
        /// Whether it is handed off, as a job that knows no ledger.
        pub is_plain: bool,
        ledger: Uuid,
        /// When it was queued, or when it died.
        at: DateTime<Utc>,
        attempt: u32,
        crashes: u32,
        traceparent: Option<String>,
        tracestate: Option<String>,
        /// Set if it is dead.
        reason: Option<Reason>,
        error: Option<String>,
        worker: Option<String>,
    }
}

impl Outbound {
    pub(super) async fn publish(
        &self,
        publishing: &PublishConnection,
        queue: &QueueName,
    ) -> Result<(), PublishError> {
        let failure = self.reason.map(|reason| Failure {
            reason: Some(reason),
            error: self.error.clone().unwrap_or_default(),
            queue: Some(queue.to_string()),
            at: Some(self.at.into()),
            worker: self.worker.clone(),
        });
        let route = if failure.is_some() {
            Route::Dead(queue.domain())
        } else {
            Route::Work(queue.clone())
        };
        let state = DeliveryState {
            attempt: self.attempt,
            crashes: self.crashes,
            epoch: (!self.is_plain).then_some(self.epoch),
            stamp: (!self.is_plain).then(|| stamp(self.ledger, self.at, &self.body)),
            priority: self.priority,
            trace: self
                .traceparent
                .clone()
                .map(|parent| TraceContext { parent, state: self.tracestate.clone() }),
            failure,
            ..DeliveryState::default()
        };
        let (id, plain) = (self.id, self.is_plain.then(|| with_batch(&self.body, None)));
        let (body, properties) =
            (plain.as_deref().unwrap_or(&self.body), Properties::fresh(id, &state));
        publishing.send(&Message { id, route, body, properties, origin: Origin::Producer }).await
    }
}

/// The broker's limit, if a message was over it. That closes the channel, and so fails all the
/// messages that were in flight with it.
pub(super) fn broken_size_limit(results: &[Result<(), PublishError>]) -> Option<usize> {
    results.iter().find_map(|result| size_limit(&result.as_ref().err()?.to_string()))
}

/// The digest shows that a ticket still has the body that the ledger gave it, at no cost to Postgres.
pub(super) fn stamp(ledger: Uuid, sent_at: DateTime<Utc>, body: &[u8]) -> Stamp {
    let digest = Sha256::digest(body).first_chunk().copied().map_or(0, i64::from_be_bytes);
    Stamp { ledger, sent_at, digest }
}
