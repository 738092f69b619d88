//! One slot's consuming channel.

use std::{sync::Arc, time::Duration};

use federation_core::{QueueName, internal::ExchangeRole};
use futures_util::StreamExt;
use lapin::{Channel, ExchangeKind, options::ExchangeDeclareOptions};
use tokio::time::{sleep, timeout};

use super::{
    Connection, Depth, Subscription,
    connection::{REPLY_SUCCESS, broker_error},
};
use crate::error::{Error, ErrorKind};

const PREFETCH: u16 = 1;

/// A channel with prefetch 1, on a connection that other sessions share.
pub(crate) struct Session {
    pub connection: Arc<Connection>,
    channel: Channel,
    queue: QueueName,
}

impl Session {
    /// Fails unless `queue`, its dead-letter queue, its wait queues and the exchanges exist.
    pub(crate) async fn check_topology(
        connection: &Connection,
        queue: &QueueName,
    ) -> Result<(), Error> {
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
        connection.request(channel.close(REPLY_SUCCESS, "".into())).await
    }

    pub(crate) async fn open(
        connection: Arc<Connection>,
        queue: &QueueName,
    ) -> Result<Self, Error> {
        let channel = connection.channel().await?;
        connection.request(channel.basic_qos(PREFETCH, <_>::default())).await?;
        Ok(Self { connection, channel, queue: queue.clone() })
    }

    pub(crate) async fn subscribe(&self) -> Result<Subscription, Error> {
        Subscription::start(&self.connection, &self.channel, self.queue.as_str(), None).await
    }

    /// Closes the channel, which requeues its unacked messages. If the broker does not
    /// answer, the whole connection is closed.
    pub(crate) async fn close(&self) {
        if self.is_open() {
            let _ = self.connection.request(self.channel.close(REPLY_SUCCESS, "".into())).await;
        }
    }

    fn is_open(&self) -> bool {
        self.connection.is_open() && self.channel.status().connected()
    }

    /// Resolves when the connection or the channel is of no more use.
    pub(crate) async fn lost(&self, quiet: Duration) -> Error {
        let closed = async {
            let mut events = self.connection.amqp().events_listener();
            while self.is_open()
                && let Some(event) = events.next().await
            {
                // The errors of every channel on the connection arrive here.
                if let lapin::Event::Error(error) = event
                    && !self.is_open()
                {
                    return broker_error(error);
                }
            }
            Error::new(ErrorKind::Broker, "the broker closed the connection")
        };
        tokio::select! {
            error = closed => self.connection.shared().true_cause(error),
            error = self.silence(quiet) => error,
        }
    }

    /// Resolves when the broker stops answering. After `quiet` without traffic it sends a request,
    /// because heartbeats take 20 minutes to show a dead peer and a proxy answers TCP keepalive.
    async fn silence(&self, quiet: Duration) -> Error {
        loop {
            let reads = self.connection.reads();
            sleep(quiet).await;
            if self.connection.reads() == reads {
                let _ = timeout(quiet, self.channel.basic_qos(PREFETCH, <_>::default())).await;
            }
            if self.connection.reads() == reads {
                let text = format!("the broker has been silent for {:?}", 2 * quiet);
                return self.connection.shared().abandon(Error::new(ErrorKind::Timeout, text));
            }
        }
    }
}
