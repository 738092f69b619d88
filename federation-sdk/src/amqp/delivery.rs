//! A message that was delivered and is not acked yet.

use std::sync::Arc;

use lapin::Channel;

use super::{
    Properties,
    connection::Shared,
    headers::{self, Headers},
    properties,
    socket::Message,
};
use crate::{
    amqp::{DeliveryState, Failure},
    error::Error,
};

/// A message that the broker holds for us until it is acked. A delivery keeps its
/// channel, because its tag is valid only there.
pub(crate) struct Delivery {
    message: Message,
    channel: Channel,
    connection: Arc<Shared>,
}

/// Whether the channel that a delivery came on is still open.
pub(crate) struct ChannelStatus(lapin::ChannelStatus);

impl ChannelStatus {
    pub(crate) fn is_open(&self) -> bool {
        self.0.connected()
    }
}

impl Delivery {
    pub(super) fn new(message: Message, channel: &Channel, connection: &Arc<Shared>) -> Self {
        Self { message, channel: channel.clone(), connection: connection.clone() }
    }

    fn headers(&self) -> &Headers {
        static NONE: Headers = Headers::new();
        self.message.properties.headers().as_ref().map_or(&NONE, |table| table.inner())
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.message.body
    }

    pub(crate) fn state(&self) -> DeliveryState {
        let priority = properties::priority(&self.message.properties);
        DeliveryState { priority, ..headers::read(self.headers()) }
    }

    /// Why the message is in a dead-letter queue. If the broker dead-lettered it, that
    /// reason wins, because it is newer than any failure in our headers.
    pub(crate) fn failure(&self) -> Failure {
        headers::broker_failure(self.headers()).or_else(|| self.state().failure).unwrap_or_default()
    }

    pub(crate) fn redelivered(&self) -> bool {
        self.message.redelivered
    }

    /// Earlier deliveries, as a quorum queue counts them.
    pub(crate) fn delivery_count(&self) -> u32 {
        headers::number(self.headers(), "x-delivery-count").unwrap_or(0)
    }

    /// The properties for a copy that carries `state`.
    pub(crate) fn copy_properties(&self, state: &DeliveryState) -> Properties {
        Properties::copied(&self.message.properties, state)
    }

    pub(super) fn connection(&self) -> &Shared {
        &self.connection
    }

    pub(crate) fn channel_status(&self) -> ChannelStatus {
        ChannelStatus(self.channel.status().clone())
    }

    /// False once the channel is gone and the broker has taken the message back.
    pub(crate) fn is_held(&self) -> bool {
        self.channel.status().connected()
    }

    /// Acks the message. Call it only once, because a second ack closes the channel.
    pub(crate) async fn ack(&self) -> Result<(), Error> {
        self.connection.request(self.channel.basic_ack(self.message.tag, <_>::default())).await
    }
}
