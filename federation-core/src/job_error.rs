//! How a handler says that a job failed.

use std::{error::Error, fmt, time::Duration};

use crate::{
    Reason,
    cause::{bounded, describe},
};

type Cause = Box<dyn Error + Send + Sync>;

/// What a handler returns. `Ok` acknowledges the job.
pub type JobResult = Result<(), JobError>;

/// Why a job did not finish, and what should become of it.
///
/// Any error or string converts into one, so `?` works. Such an error spends
/// an attempt, and the job is retried with backoff. The constructors ask for
/// something else. A cause is kept as text of at most 2 KiB.
///
/// ```
/// # use federation_core::{JobError, JobResult};
/// fn verdict(status: u16) -> JobResult {
///     match status {
///         200 => Ok(()),
///         400 => Err(JobError::dead_letter("the service refuses this document")),
///         429 => Err(JobError::throttled("HTTP 429")),
///         503 => Err(JobError::unavailable("the service is down")),
///         _ => Err(format!("HTTP {status}").into()),
///     }
/// }
/// ```
#[derive(Debug, Clone)]
pub struct JobError(pub(crate) Verdict);

/// What a [`JobError`] asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobErrorKind {
    /// A failure that spends an attempt: any converted error, or [`JobError::retry_after`].
    Retry,
    /// [`JobError::snooze`].
    Snooze,
    /// [`JobError::unavailable`] or [`JobError::unavailable_for`].
    Unavailable,
    /// [`JobError::throttled`] or [`JobError::throttled_for`].
    Throttled,
    /// [`JobError::dead_letter`], or a panic or an undecodable payload that middleware sees.
    DeadLetter,
    /// The job was cancelled while it ran. Only the SDK makes this error.
    Cancelled,
}

#[derive(Debug, Clone)]
pub(crate) enum Verdict {
    Retry { wait: Option<Duration>, error: String },
    Snooze { wait: Duration },
    Unavailable { hold: Duration, error: String },
    Throttled { wait: Duration, error: String },
    DeadLetter { reason: Reason, error: String },
    Cancelled,
}

fn text(cause: impl Into<Cause>) -> String {
    describe(&*cause.into())
}

impl JobError {
    /// Retries after `wait` instead of the policy's backoff. Spends an attempt.
    pub fn retry_after(wait: Duration, cause: impl Into<Cause>) -> Self {
        Self(Verdict::Retry { wait: Some(wait), error: text(cause) })
    }

    /// Runs the job again after `wait`. Spends no attempt.
    pub fn snooze(wait: Duration) -> Self {
        Self(Verdict::Snooze { wait })
    }

    /// A dependency is down, so every job would fail. The job is handed back
    /// with no attempt spent. The worker holds, then probes with one job at
    /// intervals that grow from 1 s to 1 min.
    pub fn unavailable(cause: impl Into<Cause>) -> Self {
        Self::unavailable_for(Duration::ZERO, cause)
    }

    /// As [`unavailable`](Self::unavailable), and the worker holds for at least `hold`.
    /// Use it for a service that extends its ban whenever it gets another request.
    pub fn unavailable_for(hold: Duration, cause: impl Into<Cause>) -> Self {
        Self(Verdict::Unavailable { hold, error: text(cause) })
    }

    /// The service has refused the call as one too many, as with HTTP 429. In a step, the limit
    /// slows for everybody, and the call is made again. Elsewhere it is
    /// [`unavailable`](Self::unavailable). It spends no attempt.
    pub fn throttled(cause: impl Into<Cause>) -> Self {
        Self::throttled_for(Duration::ZERO, cause)
    }

    /// As [`throttled`](Self::throttled), and nobody calls for `wait`, as `Retry-After` asks.
    pub fn throttled_for(wait: Duration, cause: impl Into<Cause>) -> Self {
        Self(Verdict::Throttled { wait, error: text(cause) })
    }

    /// No retry can help. The job goes to the dead-letter queue as `rejected`.
    pub fn dead_letter(cause: impl Into<Cause>) -> Self {
        Self(Verdict::DeadLetter { reason: Reason::Rejected, error: text(cause) })
    }

    /// What this error asks the worker to do. Its `Display` text gives the cause.
    pub fn kind(&self) -> JobErrorKind {
        match self.0 {
            Verdict::Retry { .. } => JobErrorKind::Retry,
            Verdict::Snooze { .. } => JobErrorKind::Snooze,
            Verdict::Unavailable { .. } => JobErrorKind::Unavailable,
            Verdict::Throttled { .. } => JobErrorKind::Throttled,
            Verdict::DeadLetter { .. } => JobErrorKind::DeadLetter,
            Verdict::Cancelled => JobErrorKind::Cancelled,
        }
    }

    /// The reason, if this error parks the job at once: `Rejected`, `Panicked` or `Undecodable`.
    pub fn reason(&self) -> Option<Reason> {
        match self.0 {
            Verdict::DeadLetter { reason, .. } => Some(reason),
            _ => None,
        }
    }

    /// The wait or the hold that this error asks for, or `None` if the worker chooses it.
    pub fn wait(&self) -> Option<Duration> {
        match self.0 {
            Verdict::Retry { wait, .. } => wait,
            Verdict::Snooze { wait } => Some(wait),
            Verdict::Unavailable { hold, .. } | Verdict::Throttled { wait: hold, .. } => {
                Some(hold).filter(|hold| !hold.is_zero())
            }
            Verdict::DeadLetter { .. } | Verdict::Cancelled => None,
        }
    }
}

/// An error that parks the job for a reason that no handler can give.
pub fn fatal_error(reason: Reason, error: &str) -> JobError {
    JobError(Verdict::DeadLetter { reason, error: bounded(error) })
}

/// The error of a run whose job was cancelled.
pub fn cancelled_error() -> JobError {
    JobError(Verdict::Cancelled)
}

// This conversion is why `JobError` cannot implement `Error` itself.
impl<E: Into<Cause>> From<E> for JobError {
    fn from(cause: E) -> Self {
        Self(Verdict::Retry { wait: None, error: text(cause) })
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Verdict::Snooze { wait } => write!(f, "snoozed for {wait:?}"),
            Verdict::Cancelled => f.write_str("the job was cancelled"),
            Verdict::Retry { error, .. }
            | Verdict::Unavailable { error, .. }
            | Verdict::Throttled { error, .. }
            | Verdict::DeadLetter { error, .. } => f.write_str(error),
        }
    }
}
