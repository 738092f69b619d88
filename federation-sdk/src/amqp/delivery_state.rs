//! What a message's headers say about its job's history.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};
use federation_core::{
    Priority, Reason,
    internal::{error_shape, group_id},
};
use uuid::Uuid;

use crate::observe::TraceContext;

/// A job's delivery state: what the `fed-*` headers say.
#[derive(Debug, Clone)]
pub(crate) struct DeliveryState {
    /// The attempt that this delivery is, from 1. On a parked job, the last one.
    pub attempt: u32,
    /// Workers that held this job and never settled it.
    pub crashes: u32,
    /// What is left of a wait that is too long for one wait queue. Only a `Route` writes
    /// this header.
    pub remaining: Option<Duration>,
    /// Which of its row's tickets this is. Only the latest can run.
    pub epoch: Option<i64>,
    pub stamp: Option<Stamp>,
    /// Whether a worker that lacks the ticket's ledger has given it back.
    pub is_refused: bool,
    /// From the message's `priority` property, which is no header.
    pub priority: Priority,
    pub trace: Option<TraceContext>,
    /// The last failure.
    pub failure: Option<Failure>,
}

impl Default for DeliveryState {
    fn default() -> Self {
        Self {
            attempt: 1,
            crashes: 0,
            remaining: None,
            epoch: None,
            stamp: None,
            is_refused: false,
            priority: Priority::Normal,
            trace: None,
            failure: None,
        }
    }
}

/// What a ledger writes on each message that it sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub ledger: Uuid,
    /// By the ledger's clock.
    pub sent_at: DateTime<Utc>,
    /// Of the body.
    pub digest: i64,
}

/// Why and where a job failed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Failure {
    /// Set once the job is dead.
    pub reason: Option<Reason>,
    pub error: String,
    pub queue: Option<String>,
    pub at: Option<SystemTime>,
    pub worker: Option<String>,
}

impl Failure {
    pub(crate) fn reason_or_unknown(&self) -> Reason {
        self.reason.unwrap_or(Reason::Unknown)
    }

    /// The id of this failure's group: the failures with the same queue, reason and error shape.
    pub(crate) fn group(&self) -> String {
        let queue = self.queue.as_deref().unwrap_or_default();
        group_id(queue, self.reason_or_unknown(), &error_shape(&self.error))
    }
}
