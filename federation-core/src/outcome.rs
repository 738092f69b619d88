//! Turns a handler's result into an outcome: done, a retry with its delay, or dead.

use std::{fmt, time::Duration};

use serde::{Serialize, Serializer};

use crate::{JobError, JobResult, RetryPolicy, cause::bounded, job_error::Verdict};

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
        Verdict::Unavailable { hold, error } => Outcome::Unavailable { hold, error },
        Verdict::DeadLetter { reason, error } => Outcome::Dead { reason, error },
        // An error that was kept from another job's run must not end this job unrecorded.
        Verdict::Cancelled => Outcome::HandedBack,
    }
}

/// The outcome of a job that the worker parks by itself, such as after a panic.
pub fn dead(reason: Reason, error: &str) -> Outcome {
    Outcome::Dead { reason, error: bounded(error) }
}

/// Why a job is in a dead-letter queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Its last attempt failed.
    Exhausted,
    /// The handler returned [`JobError::dead_letter`].
    Rejected,
    /// The handler panicked.
    Panicked,
    /// The body is not an envelope, or its payload is not the handler's type.
    Undecodable,
    /// Five workers died or lost their connection while they held the job, the last one
    /// while the job ran alone.
    Crashed,
    /// The broker moved it: it waited longer than the queue's TTL.
    Expired,
    /// The broker moved it: it passed the queue's delivery limit.
    DeliveryLimit,
    /// The broker moved it: a full queue dropped its oldest job.
    Overflow,
    /// The broker moved it: another client rejected it.
    Nacked,
    /// It was sent for a row that the ledger does not have, or published without the ledger.
    Orphaned,
    /// A job of the ledger left its queue three times, and reached none of the ledger's workers.
    Lost,
    /// A job of the ledger is larger than the broker's `max_message_size`.
    Oversized,
    /// It carries no reason that this version knows.
    Unknown,
}

impl Reason {
    /// Every reason that this version knows.
    pub const ALL: &[Self] = &[
        Self::Exhausted,
        Self::Rejected,
        Self::Panicked,
        Self::Undecodable,
        Self::Crashed,
        Self::Expired,
        Self::DeliveryLimit,
        Self::Overflow,
        Self::Nacked,
        Self::Orphaned,
        Self::Lost,
        Self::Oversized,
        Self::Unknown,
    ];

    /// The name used in the `fed-reason` header and by `fedctl`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exhausted => "exhausted",
            Self::Rejected => "rejected",
            Self::Panicked => "panicked",
            Self::Undecodable => "undecodable",
            Self::Crashed => "crashed",
            Self::Expired => "expired",
            Self::DeliveryLimit => "delivery_limit",
            Self::Overflow => "overflow",
            Self::Nacked => "nacked",
            Self::Orphaned => "orphaned",
            Self::Lost => "lost",
            Self::Oversized => "oversized",
            Self::Unknown => "unknown",
        }
    }
}

/// The inverse of [`Reason::name`].
pub fn reason_named(name: &str) -> Reason {
    Reason::ALL.iter().copied().find(|reason| reason.name() == name).unwrap_or(Reason::Unknown)
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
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
