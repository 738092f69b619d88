//! Shared with `fedctl` and the project's tests. It may change in any release.

pub use federation_core::internal::*;

#[cfg(feature = "postgres")]
pub use crate::ledger::{JobEvent, JobHistory, batch_names, job_histories};
#[cfg(feature = "testing")]
pub use crate::testing::{
    node::{Identity, Node, Setup},
    postgres::Postgres,
    server::{Lifetime, Server, free_port, listens},
};
use crate::{Config, Error, JobId, PublishError, Publisher, amqp};
pub use crate::{
    config::{Endpoint, HEARTBEAT_SEC, Variables},
    publisher::{Outgoing, WINDOW},
    tls::choose_tls_provider,
};

/// The broker's nodes. There is at least one.
pub fn endpoints(config: &Config) -> &[Endpoint] {
    &config.endpoints
}

/// Publishes a job that is already encoded.
pub async fn publish(publisher: &Publisher, job: &Outgoing) -> Result<JobId, PublishError> {
    publisher.outbox.publish(job).await
}

/// Counts queues over AMQP.
pub struct Counter(amqp::Connection);

impl Counter {
    /// Connects.
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        amqp::Dialer::new(config, "counting").dial().await.map(Self)
    }

    /// Ready messages and consumers, or `None` if there is no such queue.
    pub async fn count(&self, queue: &str) -> Result<Option<(u32, u32)>, Error> {
        self.0.count(queue).await
    }
}
