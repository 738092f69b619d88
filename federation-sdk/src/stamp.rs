use std::time::{Duration, SystemTime};

use federation_core::Reason;

/// A job's delivery state: what the `fed-*` headers say.
#[derive(Debug, Clone)]
pub(crate) struct Stamp {
    /// The attempt that this delivery is, from 1. On a parked job, the last one.
    pub attempt: u32,
    /// Workers that held this job and never settled it.
    pub crashes: u32,
    /// What is left of a wait beyond the longest tier. The route writes it.
    pub remaining: Option<Duration>,
    /// Which sending of a batch job this is. A later one supersedes it.
    pub epoch: Option<u32>,
    pub trace: Option<TraceContext>,
    /// The last failure.
    pub failure: Option<Failure>,
}

impl Default for Stamp {
    fn default() -> Self {
        Self { attempt: 1, crashes: 0, remaining: None, epoch: None, trace: None, failure: None }
    }
}

/// The W3C Trace Context headers, `traceparent` and `tracestate`.
#[derive(Debug, Clone)]
pub(crate) struct TraceContext {
    pub parent: String,
    pub state: Option<String>,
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
