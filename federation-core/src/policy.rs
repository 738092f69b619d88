//! A handler's attempts, backoff and timeout.

use std::time::Duration;

use crate::backoff::Backoff;

/// How often, how soon and for how long a handler's jobs are tried.
///
/// The default is 5 attempts, backoff from 5 s to 10 min, and a timeout of 1 h.
///
/// ```
/// # use std::time::Duration;
/// # use federation_core::RetryPolicy;
/// let policy = RetryPolicy::default().with_max_attempts(3).with_timeout(Duration::from_secs(600));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct RetryPolicy {
    max_attempts: u32,
    pub(crate) backoff: Backoff,
    timeout: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 5,
            backoff: Backoff::new(Duration::from_secs(5), Duration::from_secs(600)),
            timeout: Duration::from_secs(3600),
        }
    }
}

impl RetryPolicy {
    /// Sets how many attempts a job gets, the first included. A job always gets at least one.
    pub fn with_max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: attempts.max(1), ..self }
    }

    /// The wait doubles from `first` up to `longest`, with jitter.
    pub fn with_backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: Backoff::new(first, longest), ..self }
    }

    /// A run that takes longer is dropped at its next `.await` and counts as a
    /// failure. Keep it below the broker's `consumer_timeout`.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The attempts that a job gets.
    pub fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    /// The longest that one run may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}
