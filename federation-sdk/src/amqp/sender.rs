//! Publishes on one connection, and reads the broker's confirms.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use federation_core::{QueueName, internal::ExchangeRole};
use futures_util::TryFutureExt;
use lapin::{Channel, options::BasicPublishOptions};
use parking_lot::Mutex;

use super::{Connection, Depth, Properties, connection::broker_error};
use crate::{
    amqp::Route,
    error::{Error, ErrorKind},
};

/// How long the answer that a queue exists is cached.
const SEEN_FOR: Duration = Duration::from_secs(5);

/// The broker's `max_message_size`, if `error` is its refusal of a larger message.
#[cfg(feature = "postgres")]
pub(crate) fn size_limit(error: &str) -> Option<usize> {
    let (_, limit) = error.split_once("is larger than")?.1.split_once("max size ")?;
    limit.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The broker's answer to a publish.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Confirm {
    Stored,
    Unroutable,
    Refused,
}

/// A connection that publishes. Each exchange has its own channel, because a
/// missing exchange closes the channel under every publish in flight.
pub(crate) struct Sender {
    pub connection: Connection,
    channels: [Mutex<Option<Channel>>; ExchangeRole::ALL.len()],
    seen: Mutex<HashMap<QueueName, Instant>>,
    /// Held while opening a channel or looking up a queue, so that concurrent publishes ask once.
    asking: tokio::sync::Mutex<()>,
}

/// An open channel in confirm mode.
pub(crate) struct ConfirmChannel<'a> {
    sender: &'a Sender,
    channel: Channel,
}

impl Sender {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection, channels: <_>::default(), seen: <_>::default(), asking: <_>::default() }
    }

    pub(crate) async fn ready(
        &self,
        exchange_role: ExchangeRole,
    ) -> Result<ConfirmChannel<'_>, Error> {
        let slot = &self.channels[exchange_role as usize];
        let open = || slot.lock().clone().filter(|channel| channel.status().connected());
        if let Some(channel) = open() {
            return Ok(ConfirmChannel { sender: self, channel });
        }
        let _turn = self.asking.lock().await;
        if let Some(channel) = open() {
            return Ok(ConfirmChannel { sender: self, channel });
        }
        let channel = Box::pin(self.connection.channel()).await?;
        Box::pin(self.connection.request(channel.confirm_select(<_>::default()))).await?;
        *slot.lock() = Some(channel.clone());
        Ok(ConfirmChannel { sender: self, channel })
    }

    pub(crate) async fn has_queue(&self, queue: &QueueName) -> Result<bool, Error> {
        let _turn = self.asking.lock().await;
        if self.seen.lock().get(queue).is_some_and(|at| at.elapsed() < SEEN_FOR) {
            return Ok(true);
        }
        let exists = self.connection.depth(queue.as_str()).await? != Depth::Missing;
        if exists {
            self.seen.lock().insert(queue.clone(), Instant::now());
        }
        Ok(exists)
    }
}

impl ConfirmChannel<'_> {
    /// Publishes a message as persistent and mandatory. After an error it may or may not
    /// have arrived.
    pub(crate) async fn publish(
        &self,
        route: &Route,
        body: &[u8],
        properties: &Properties,
    ) -> Result<Confirm, Error> {
        let connection = &self.sender.connection;
        let frame_max = connection.amqp().configuration().frame_max() as usize;
        let (exchange, key) = (route.exchange_role().exchange(), route.routing_key());
        let watch = connection.inbox().watch(self.channel.id(), &key, body);
        let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
        // Await this inline. Binding the future to a local doubles the size of every
        // pending publish.
        let confirmed = self
            .channel
            .basic_publish(
                exchange.into(),
                key.into(),
                mandatory,
                body,
                properties.on(route, frame_max),
            )
            .and_then(|confirm| confirm)
            .await;
        match confirmed.map_err(broker_error) {
            Ok(_) if watch.returned() => Ok(Confirm::Unroutable),
            Ok(confirmation) if confirmation.is_ack() => Ok(Confirm::Stored),
            Ok(_) => Ok(Confirm::Refused),
            Err(error) if error.kind() == ErrorKind::Topology => Ok(Confirm::Unroutable),
            Err(error) => Err(connection.shared().true_cause(error)),
        }
    }
}
