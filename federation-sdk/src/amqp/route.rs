//! Which exchange and queue a message goes to.

use std::time::Duration;

use federation_core::{
    Domain, QueueName,
    internal::{ExchangeRole, Hop},
};

/// Where a message is published to.
#[derive(Debug, Clone)]
pub(crate) enum Route {
    Work(QueueName),
    /// To a wait queue, and from there to this work queue.
    Wait(QueueName, Hop),
    Dead(Domain),
}

impl Route {
    /// Straight to `queue`, unless there is a delay.
    pub(crate) fn to(queue: &QueueName, delay: Duration) -> Self {
        if delay.is_zero() { Self::Work(queue.clone()) } else { Self::after(delay, queue) }
    }

    pub(crate) fn after(wait: Duration, queue: &QueueName) -> Self {
        Self::Wait(queue.clone(), Hop::first_of(wait))
    }

    pub(crate) fn exchange_role(&self) -> ExchangeRole {
        match self {
            Self::Work(_) => ExchangeRole::Work,
            Self::Wait(..) => ExchangeRole::Wait,
            Self::Dead(_) => ExchangeRole::Dead,
        }
    }

    pub(crate) fn routing_key(&self) -> String {
        match self {
            Self::Work(queue) | Self::Wait(queue, _) => queue.to_string(),
            Self::Dead(domain) => domain.dlq(),
        }
    }

    /// The queue that takes the message first.
    pub(crate) fn destination(&self) -> String {
        match self {
            Self::Wait(queue, hop) => hop.tier.queue(&queue.domain()),
            Self::Work(_) | Self::Dead(_) => self.routing_key(),
        }
    }
}
