//! Turns a handler's result into an outcome: done, a retry with its delay, or dead.

use std::time::Duration;

use crate::{JobError, JobResult, Reason, RetryPolicy, cause::bounded, job_error::Verdict};

/// How one run of a job ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The job is finished.
    Done,
    /// The job failed, spent an attempt, and will run again.
    #[non_exhaustive]
    Retry {
        /// The least time until the next attempt.
        wait: Duration,
        /// Why it failed.
        error: String,
    },
    /// The job will run again, with no attempt spent.
    #[non_exhaustive]
    Snoozed {
        /// The least time until it runs again.
        wait: Duration,
    },
    /// A dependency is down. The job goes back and the worker holds.
    #[non_exhaustive]
    Unavailable {
        /// The least time that the handler asked the worker to hold.
        hold: Duration,
        /// What is down.
        error: String,
    },
    /// The worker had to stop. The job goes back with no attempt spent.
    HandedBack,
    /// The job goes to its domain's dead-letter queue.
    #[non_exhaustive]
    Dead {
        /// The kind of failure.
        reason: Reason,
        /// The cause.
        error: String,
    },
    /// The job was cancelled while it ran, and will not run again.
    Cancelled,
}

impl Outcome {
    /// The name used in logs and metrics: `done`, `retry`, `snoozed`,
    /// `unavailable`, `handed_back`, `dead` or `cancelled`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Retry { .. } => "retry",
            Self::Snoozed { .. } => "snoozed",
            Self::Unavailable { .. } => "unavailable",
            Self::HandedBack => "handed_back",
            Self::Dead { .. } => "dead",
            Self::Cancelled => "cancelled",
        }
    }

    /// The cause, if the run failed.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Retry { error, .. }
            | Self::Unavailable { error, .. }
            | Self::Dead { error, .. } => Some(error),
            Self::Done | Self::Snoozed { .. } | Self::HandedBack | Self::Cancelled => None,
        }
    }

    /// The reason, if the job is dead.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Dead { reason, .. } => Some(*reason),
            _ => None,
        }
    }
}

/// The outcome of a handler's result on the given attempt, counted from 1.
pub fn judge(result: JobResult, attempt: u32, policy: &RetryPolicy) -> Outcome {
    let Err(JobError(verdict)) = result else { return Outcome::Done };
    match verdict {
        Verdict::Retry { error, .. } if attempt >= policy.max_attempts() => {
            Outcome::Dead { reason: Reason::Exhausted, error }
        }
        Verdict::Retry { wait, error } => {
            Outcome::Retry { wait: wait.unwrap_or_else(|| policy.backoff.after(attempt)), error }
        }
        Verdict::Snooze { wait } => Outcome::Snoozed { wait },
        Verdict::Unavailable { hold, error } | Verdict::Throttled { wait: hold, error } => {
            Outcome::Unavailable { hold, error }
        }
        Verdict::DeadLetter { reason, error } => Outcome::Dead { reason, error },
        // An error that was kept from another job's run must not end this job unrecorded.
        Verdict::Cancelled => Outcome::HandedBack,
    }
}

/// The outcome of a job that the worker parks by itself, such as after a panic.
pub fn dead(reason: Reason, error: &str) -> Outcome {
    Outcome::Dead { reason, error: bounded(error) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_are_exhausted_by_the_last_attempt() {
        let last = |error| judge(Err(error), 5, &RetryPolicy::default());
        let second = Duration::from_secs(1);
        assert_eq!(last("x".into()), dead(Reason::Exhausted, "x"));
        assert_eq!(last(JobError::retry_after(second, "x")), dead(Reason::Exhausted, "x"));
        assert_eq!(last(JobError::snooze(second)), Outcome::Snoozed { wait: second });
        assert_eq!(last(JobError::unavailable("x")).name(), "unavailable");
    }
}
