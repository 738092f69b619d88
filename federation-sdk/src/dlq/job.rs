//! One dead job.

use std::{
    panic::{RefUnwindSafe, UnwindSafe},
    time::SystemTime,
};

use federation_core::{Envelope, JobId, Reason, internal::id_from_uuid};
use uuid::Uuid;

use crate::amqp::{Delivery, DeliveryState, Failure};

/// A job in a dead-letter queue, and why it is there.
pub struct DeadJob {
    pub(super) delivery: Delivery,
    pub(super) state: DeliveryState,
    /// What a replay sends in place of the body.
    pub(super) edited: Option<Envelope>,
    failure: Failure,
    id: JobId,
}

// Its methods only read the message, so a panic can leave nothing half changed.
impl UnwindSafe for DeadJob {}
impl RefUnwindSafe for DeadJob {}

impl DeadJob {
    pub(super) fn new(delivery: Delivery) -> Self {
        #[derive(serde::Deserialize)]
        struct Named {
            id: JobId,
        }
        let (state, failure) = (delivery.state(), delivery.failure());
        let id = serde_json::from_slice(delivery.body()).map_or_else(
            |_| id_from_uuid(Uuid::new_v5(&Uuid::NAMESPACE_OID, delivery.body())),
            |Named { id }| id,
        );
        Self { delivery, state, edited: None, failure, id }
    }

    /// The job's id. If the body has no id, one is derived from its bytes.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The queue where the job failed, if its headers name one.
    pub fn queue(&self) -> Option<&str> {
        self.failure.queue.as_deref()
    }

    /// The kind of failure.
    pub fn reason(&self) -> Reason {
        self.failure.reason_or_unknown()
    }

    /// The cause. It is a handler's text, so it may hold control characters.
    pub fn error(&self) -> &str {
        &self.failure.error
    }

    /// The attempt on which it died, from 1.
    pub fn attempts(&self) -> u32 {
        self.state.attempt
    }

    /// When it died, by the clock of the worker or the broker.
    pub fn failed_at(&self) -> Option<SystemTime> {
        self.failure.at
    }

    /// The worker that parked it, as `program@host:pid`.
    pub fn worker(&self) -> Option<&str> {
        self.failure.worker.as_deref()
    }

    /// The body, byte for byte.
    pub fn body(&self) -> &[u8] {
        self.delivery.body()
    }

    /// The body, if it is an envelope.
    pub fn envelope(&self) -> Option<Envelope> {
        Envelope::decode(self.body()).ok()
    }

    /// A short id shared by the jobs with this queue and reason whose errors
    /// differ only in ids, numbers and paths.
    pub fn group(&self) -> String {
        self.failure.group()
    }
}

impl std::fmt::Debug for DeadJob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut job = f.debug_struct("DeadJob");
        job.field("id", &self.id).field("failure", &self.failure).finish_non_exhaustive()
    }
}
