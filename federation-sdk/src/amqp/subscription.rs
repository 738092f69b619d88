use futures_util::StreamExt;
use lapin::{Channel, Consumer};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    Connection, Delivery,
    connection::{broker_error, request},
    tap::Message,
};
use crate::{Error, ErrorKind};

/// A consumer on a queue. A channel has one at a time.
pub(crate) struct Subscription {
    mailbox: UnboundedReceiver<Message>,
    /// It gets no messages, and tells only of the consumer's end.
    consumer: Consumer,
    channel: Channel,
}

impl Subscription {
    pub(super) async fn start(
        connection: &Connection,
        channel: &Channel,
        queue: &str,
    ) -> Result<Self, Error> {
        let mailbox = connection.tap().mailbox(channel.id());
        let asked = channel.basic_consume(queue.into(), "".into(), <_>::default(), <_>::default());
        Ok(Self { mailbox, consumer: request(asked).await?, channel: channel.clone() })
    }

    /// Safe to drop before it resolves.
    pub(crate) async fn next(&mut self) -> Result<Delivery, Error> {
        tokio::select! {
            biased;
            ended = self.consumer.next() => Err(match ended {
                Some(Err(error)) => broker_error(error),
                _ => Error::new(
                    ErrorKind::Broker,
                    "the broker cancelled the consumer: the queue was deleted, \
                     or a job outlasted consumer_timeout",
                ),
            }),
            Some(message) = self.mailbox.recv() => Ok(Delivery::new(message, &self.channel)),
        }
    }

    /// Stops deliveries, and returns those that were already on their way.
    /// What is unacked stays ours.
    pub(crate) async fn cancel(mut self) -> Result<Vec<Delivery>, Error> {
        request(self.channel.basic_cancel(self.consumer.tag(), <_>::default())).await?;
        let late = std::iter::from_fn(|| self.mailbox.try_recv().ok());
        Ok(late.map(|message| Delivery::new(message, &self.channel)).collect())
    }
}
