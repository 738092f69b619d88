//! One consumer on one channel.

use std::sync::Arc;

use futures_util::StreamExt;
use lapin::{Channel, Consumer};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    Connection, Delivery,
    connection::{Shared, broker_error},
    socket::Message,
    socket::Spill,
};
use crate::error::{Error, ErrorKind};

/// A consumer on a queue. A channel has one at a time.
pub(crate) struct Subscription {
    mailbox: UnboundedReceiver<Message>,
    /// Messages bypass lapin's consumer, so it only reports that the broker has cancelled it.
    consumer: Consumer,
    channel: Channel,
    connection: Arc<Shared>,
}

impl Subscription {
    /// With a `spill`, a message's body is whole only after [`Spill::restore`].
    pub(super) async fn start(
        connection: &Connection,
        channel: &Channel,
        queue: &str,
        spill: Option<Arc<Mutex<Spill>>>,
    ) -> Result<Self, Error> {
        let mailbox = connection.inbox().mailbox(channel.id(), spill);
        let asked = channel.basic_consume(queue.into(), "".into(), <_>::default(), <_>::default());
        let consumer = connection.request(asked).await?;
        let connection = connection.shared().clone();
        Ok(Self { mailbox, consumer, channel: channel.clone(), connection })
    }

    /// Waits for the next delivery. It is cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Delivery, Error> {
        self.next_message()
            .await
            .map(|message| Delivery::new(message, &self.channel, &self.connection))
    }

    pub(super) async fn next_message(&mut self) -> Result<Message, Error> {
        tokio::select! {
            biased;
            ended = self.consumer.next() => Err(self.connection.true_cause(match ended {
                Some(Err(error)) => broker_error(error),
                _ => Error::new(
                    ErrorKind::Broker,
                    "the broker cancelled the consumer: the queue was deleted, \
                     or a job outlasted consumer_timeout",
                ),
            })),
            Some(message) = self.mailbox.recv() => Ok(message),
        }
    }

    /// Stops deliveries, and returns those that were already on their way.
    /// Unacked messages stay with this channel.
    pub(crate) async fn cancel(self) -> Result<Vec<Delivery>, Error> {
        let (channel, connection) = (self.channel.clone(), self.connection.clone());
        let late = self.cancel_messages().await?;
        Ok(late.into_iter().map(|message| Delivery::new(message, &channel, &connection)).collect())
    }

    pub(super) async fn cancel_messages(mut self) -> Result<Vec<Message>, Error> {
        let asked = self.channel.basic_cancel(self.consumer.tag(), <_>::default());
        self.connection.request(asked).await?;
        Ok(std::iter::from_fn(|| self.mailbox.try_recv().ok()).collect())
    }
}
