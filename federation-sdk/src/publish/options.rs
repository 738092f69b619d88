//! A publish's key, delay, queue and priority.

use std::time::Duration;

use federation_core::Priority;

/// How one job is published.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct PublishOptions {
    pub(crate) key: Option<String>,
    pub(crate) keeps_first: bool,
    pub(crate) delay: Duration,
    pub(crate) queue: Option<String>,
    pub(crate) priority: Option<Priority>,
}

impl PublishOptions {
    /// The defaults: no key, no delay, and the job type's own queue.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the id from the queue and `key`, so that publishing again gives the same id.
    /// The broker still delivers both; a handler can tell by the id. In the ledger, one key
    /// is one job, and a follow-up that gives it another payload is an error.
    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// For a follow-up with a key: if the ledger has another payload under the key, that one
    /// stands for this one, which is no error.
    pub fn keeping_first(self) -> Self {
        Self { keeps_first: true, ..self }
    }

    /// Holds the job back for at least `delay`.
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sends the job to `queue` instead of [`Job::QUEUE`](crate::Job::QUEUE).
    pub fn with_queue(self, queue: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }

    /// Puts the job ahead of its queue's backlog, or behind it. Retries keep the priority,
    /// and so do follow-ups that are given none. A broker before RabbitMQ 4.0 ignores it.
    pub fn with_priority(self, priority: Priority) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// The priority, if one was given.
    pub fn priority(&self) -> Option<Priority> {
        self.priority
    }

    /// The key, if one was given.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The delay, which is zero unless one was given.
    pub fn delay(&self) -> Duration {
        self.delay
    }
}
