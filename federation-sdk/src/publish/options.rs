//! A publish's key, delay, queue and priority.

use std::time::Duration;

use federation_core::Priority;

/// How one job is published.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct PublishOptions {
    pub(crate) key: Option<String>,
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
    /// The broker still delivers both; a handler can tell by the id. In a batch, one key
    /// is one job, and its first payload is the one that is kept.
    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Holds the job in the broker for at least `delay`.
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
