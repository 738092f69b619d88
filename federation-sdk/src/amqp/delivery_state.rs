//! What a message's headers say about its job's history.

use std::time::{Duration, SystemTime};

use federation_core::{
    Reason,
    internal::{error_shape, group_id},
};

use crate::observe::TraceContext;

/// A job's delivery state: what the `fed-*` headers say.
#[derive(Debug, Clone)]
pub(crate) struct DeliveryState {
    /// The attempt that this delivery is, from 1. On a parked job, the last one.
    pub attempt: u32,
    /// Workers that held this job and never settled it.
    pub crashes: u32,
    /// What is left of a wait that is longer than the longest wait queue's. Only a `Route` writes this header.
    pub remaining: Option<Duration>,
    /// Which sending of a batch job this is. A later one supersedes it.
    pub epoch: Option<u32>,
    pub trace: Option<TraceContext>,
    /// The last failure.
    pub failure: Option<Failure>,
}

impl Default for DeliveryState {
    fn default() -> Self {
        Self { attempt: 1, crashes: 0, remaining: None, epoch: None, trace: None, failure: None }
    }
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

    /// The id that it shares with like failures.
    pub(crate) fn group(&self) -> String {
        let queue = self.queue.as_deref().unwrap_or_default();
        group_id(queue, self.reason_or_unknown(), &error_shape(&self.error))
    }
}
