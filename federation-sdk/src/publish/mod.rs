//! Publishing: [`Publisher`], the connection that it and a worker publish on, and
//! the bulk publish. Every publish is confirmed and has a deadline.
//!
//! It may use `amqp`, `observe`, `process` and `config`.

mod bulk;
mod connection;
mod error;
mod options;
mod outgoing;

use std::{fmt, sync::Arc};

pub use bulk::{WINDOW, WINDOW_BYTES};
pub(crate) use connection::{Message, Origin, PublishConnection};
pub use error::PublishError;
use federation_core::{Job, JobId};
use futures_util::{Stream, StreamExt};
pub use options::PublishOptions;
pub(crate) use outgoing::Lineage;
pub use outgoing::Outgoing;

use crate::{config::Config, error::Error};

/// Publishes jobs. `Ok` means that the broker has the job on disk, in its queue.
///
/// Clones share one connection, and any number of tasks may publish at once.
/// A lost connection is opened again by the next publish, within its deadline.
///
/// ```no_run
/// # use federation_sdk::*;
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Render { report: u64 }
/// # impl Job for Render { const QUEUE: &'static str = "reports.render"; }
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let publisher = Publisher::connect(&Config::from_env()?).await?;
/// let id = publisher.publish_confirmed(&Render { report: 7 }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Publisher {
    connection: Arc<PublishConnection>,
}

impl Publisher {
    /// Connects, or fails within 8 s for each node.
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        let publisher = Self::new(config);
        publisher.connection.connect().await.map(|_| publisher)
    }

    /// Connects at the first publish, so that a program can start while the broker is down.
    pub fn new(config: &Config) -> Self {
        Self { connection: Arc::new(PublishConnection::new(config)) }
    }

    /// Closes the connection that all clones share, within 2 s. A publish that still
    /// awaits its confirm may fail as [`Unconfirmed`](PublishError::Unconfirmed), and a
    /// later one connects again.
    pub async fn close(&self) {
        self.connection.close().await;
    }

    /// Publishes `job` to its type's queue and waits for the broker's confirm.
    ///
    /// If this future is dropped, the job may still arrive.
    pub fn publish_confirmed<'a, J: Job>(
        &'a self,
        job: &J,
    ) -> impl Future<Output = Result<JobId, PublishError>> + Send + use<'a, J> {
        self.publish_with(job, PublishOptions::new())
    }

    /// As [`publish_confirmed`](Self::publish_confirmed), with a key, a delay
    /// or another queue.
    pub fn publish_with<'a, J: Job>(
        &'a self,
        job: &J,
        options: PublishOptions,
    ) -> impl Future<Output = Result<JobId, PublishError>> + Send + use<'a, J> {
        // The job is encoded at once, so the future borrows no job and `J` need not be `Sync`.
        self.send(Outgoing::new(job, &options).map(Box::new))
    }

    /// The job is boxed to keep each publish in flight small.
    async fn send(&self, job: Result<Box<Outgoing>, PublishError>) -> Result<JobId, PublishError> {
        self.connection.publish(&*job?).await
    }

    /// Publishes a stream of jobs, with up to 256 jobs or 16 MiB awaiting confirms, and
    /// yields each job's own result in the stream's order. One failure does not stop the
    /// rest. Nothing is sent unless the returned stream is polled.
    pub fn publish_all<J: Job>(
        &self,
        jobs: impl Stream<Item = J>,
    ) -> impl Stream<Item = Result<JobId, PublishError>> {
        self.publish_all_with(jobs.map(|job| (job, PublishOptions::new())))
    }

    /// As [`publish_all`](Self::publish_all), with options for each job.
    pub fn publish_all_with<J: Job>(
        &self,
        jobs: impl Stream<Item = (J, PublishOptions)>,
    ) -> impl Stream<Item = Result<JobId, PublishError>> {
        bulk::run(jobs.map(|(job, options)| {
            let outgoing = Outgoing::new(&job, &options).map(Box::new);
            (outgoing.as_ref().map_or(0, |job| job.body.len()), self.send(outgoing))
        }))
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
