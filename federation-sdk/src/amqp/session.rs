//! A worker's consuming connection.

use std::time::Duration;

use federation_core::{QueueName, internal::ExchangeRole};
use futures_util::StreamExt;
use lapin::{Channel, ExchangeKind, options::ExchangeDeclareOptions};
use tokio::time::{sleep, timeout};

use super::{Connection, Depth, Subscription, connection::broker_error};
use crate::error::{Error, ErrorKind};

const PREFETCH: u16 = 1;
/// After this long without a byte the broker is asked something. So silence is noticed within three times this.
const QUIET: Duration = Duration::from_secs(20);

/// A worker's connection, with its one consuming channel.
pub(crate) struct Session {
    pub connection: Connection,
    channel: Channel,
    queue: QueueName,
}

impl Session {
    /// Fails unless `queue`, its dead-letter queue, its wait queues and the exchanges exist.
    pub(crate) async fn open(connection: Connection, queue: &QueueName) -> Result<Self, Error> {
        let missing = |what: String| {
            Error::new(
                ErrorKind::Topology,
                format!(
                    "{what} does not exist on {}: add it with `fedctl topology add-queue {queue} \
                     --file definitions.json && fedctl topology apply --file definitions.json`",
                    connection.host()
                ),
            )
        };
        let channel = connection.channel().await?;
        let domain = queue.domain();
        for name in [queue.to_string(), domain.dlq()].into_iter().chain(domain.wait_queues()) {
            if connection.depth_on(&channel, &name).await? == Depth::Missing {
                return Err(missing(format!("queue {name}")));
            }
        }
        for name in ExchangeRole::ALL.map(ExchangeRole::exchange) {
            let passive = ExchangeDeclareOptions { passive: true, ..<_>::default() };
            let asked = channel.exchange_declare(
                name.into(),
                ExchangeKind::Direct,
                passive,
                <_>::default(),
            );
            connection.request(asked).await.map_err(|error| match error.kind() {
                ErrorKind::Topology => missing(format!("exchange {name}")),
                _ => error,
            })?;
        }
        connection.request(channel.basic_qos(PREFETCH, <_>::default())).await?;
        Ok(Self { connection, channel, queue: queue.clone() })
    }

    pub(crate) async fn subscribe(&self) -> Result<Subscription, Error> {
        Subscription::start(&self.connection, &self.channel, self.queue.as_str(), None).await
    }

    /// Resolves when the connection or the channel is of no more use.
    pub(crate) async fn lost(&self) -> Error {
        let closed = async {
            let mut events = self.connection.amqp().events_listener();
            while self.channel.status().connected()
                && let Some(event) = events.next().await
            {
                if let lapin::Event::Error(error) = event {
                    return broker_error(error);
                }
            }
            Error::new(ErrorKind::Broker, "the broker closed the connection")
        };
        tokio::select! {
            error = closed => self.connection.shared().true_cause(error),
            error = self.silence() => error,
        }
    }

    /// Heartbeats would take 20 minutes to show a dead peer, and TCP keepalive
    /// is answered by any proxy on the way. So a quiet broker is asked something.
    async fn silence(&self) -> Error {
        loop {
            let reads = self.connection.reads();
            sleep(QUIET).await;
            if self.connection.reads() == reads {
                let _ = timeout(QUIET, self.channel.basic_qos(PREFETCH, <_>::default())).await;
            }
            if self.connection.reads() == reads {
                return Error::new(ErrorKind::Timeout, "the broker has been silent for 40 s");
            }
        }
    }
}
