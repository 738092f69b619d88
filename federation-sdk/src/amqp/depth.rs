//! Counting a queue. When a quorum queue does not answer the broker within
//! 250 ms, the broker reports 0 messages and 0 consumers in place of an error.

use std::time::{Duration, Instant};

use lapin::{Channel, options::QueueDeclareOptions, types::ShortString};

use super::{Connection, Dialer};
use crate::{
    config::Config,
    error::{Error, ErrorKind},
};

const COUNT_TIMEOUT: Duration = Duration::from_secs(10);

/// The broker's answer about a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Depth {
    /// There is no such queue.
    Missing,
    /// The queue exists, and was too slow to give its counts.
    Unknown,
    /// The queue's counts. `ready` leaves out the messages that consumers hold unacked.
    Counted { ready: u32, consumers: u32 },
}

impl Connection {
    /// Asks about a queue without declaring it. A missing one closes `channel`.
    pub(super) async fn depth_on(&self, channel: &Channel, queue: &str) -> Result<Depth, Error> {
        let passive = QueueDeclareOptions { passive: true, ..<_>::default() };
        let Ok(name) = ShortString::try_new(queue) else { return Ok(Depth::Missing) };
        let began = Instant::now();
        let found = match self.request(channel.queue_declare(name, passive, <_>::default())).await {
            Err(error) if error.kind() == ErrorKind::Topology => return Ok(Depth::Missing),
            found => found?,
        };
        Ok(match (found.message_count(), found.consumer_count()) {
            (0, 0) if self.round_trip().is_late(began.elapsed()) => Depth::Unknown,
            (ready, consumers) => Depth::Counted { ready, consumers },
        })
    }

    /// Counts a queue, without retrying. A quorum queue that has no leader may be
    /// reported as empty.
    pub(crate) async fn depth(&self, queue: &str) -> Result<Depth, Error> {
        self.depth_on(&self.channel().await?, queue).await
    }

    /// A queue's ready messages and consumers, or `None` if it does not exist.
    /// Asks a slow queue again for 10 s, and then fails.
    pub(crate) async fn count(&self, queue: &str) -> Result<Option<(u32, u32)>, Error> {
        let began = Instant::now();
        while began.elapsed() < COUNT_TIMEOUT {
            match self.depth(queue).await? {
                Depth::Missing => return Ok(None),
                Depth::Counted { ready, consumers } => return Ok(Some((ready, consumers))),
                Depth::Unknown => {}
            }
        }
        Err(slow_queue(queue, COUNT_TIMEOUT))
    }
}

/// A connection that only counts queues.
pub struct Counter(Connection);

impl Counter {
    /// Opens a connection to the broker.
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        Dialer::new(config, "counting").dial().await.map(Self)
    }

    /// Counts a queue without retrying, so a slow queue gives `Depth::Unknown`.
    pub async fn depth(&self, queue: &str) -> Result<Depth, Error> {
        self.0.depth(queue).await
    }

    /// Ready messages and consumers, or `None` if there is no such queue.
    pub async fn count(&self, queue: &str) -> Result<Option<(u32, u32)>, Error> {
        self.0.count(queue).await
    }
}

pub(super) fn slow_queue(queue: &str, waited: Duration) -> Error {
    let advice = "the broker is overloaded, or most of the queue's nodes are down";
    Error::new(
        ErrorKind::Timeout,
        format!("queue {queue} did not answer within {waited:?}: {advice}"),
    )
}
