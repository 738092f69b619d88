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
use crate::{Config, DeadLetters, Error, JobId, PublishError, Publisher, amqp};
pub use crate::{
    amqp::Depth,
    config::{Endpoint, HEARTBEAT_SEC, Variables},
    publisher::{Outgoing, WINDOW, WINDOW_BYTES},
    tls::{TlsFiles, choose_tls_provider},
};

/// The broker's nodes. There is at least one.
pub fn endpoints(config: &Config) -> &[Endpoint] {
    &config.endpoints
}

/// The TLS files, which the management client needs too.
pub fn tls_files(config: &Config) -> &TlsFiles {
    &config.tls
}

/// For tests that cannot wait for heartbeats of 600 s.
#[cfg(feature = "testing")]
pub fn with_heartbeat(config: Config, heartbeat_sec: u16) -> Config {
    Config { heartbeat_sec, ..config }
}

/// Makes a pass end early, and in good order, when `stop` resolves.
pub fn stop_pass_on<'a>(
    pass: DeadLetters<'a>,
    stop: impl Future<Output = ()> + Send + 'a,
) -> DeadLetters<'a> {
    pass.with_stop(stop)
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

    /// Asks once, so the answer may be that the queue is too slow to count.
    pub async fn depth(&self, queue: &str) -> Result<Depth, Error> {
        self.0.depth(queue).await
    }

    /// Ready messages and consumers, or `None` if there is no such queue.
    pub async fn count(&self, queue: &str) -> Result<Option<(u32, u32)>, Error> {
        self.0.count(queue).await
    }
}
