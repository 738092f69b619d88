//! Evidence, kept by the broker, that a job was running alone in its process.
//!
//! A redelivery shows that a process died holding a job, but not whether the job
//! was running or only waiting for its turn. So an empty queue exists for as long
//! as the job runs alone. If the next worker finds it, that run never ended.
//! A worker that only loses its connection removes it through another.

use federation_core::QueueName;
use lapin::{
    Channel,
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable, ShortString},
};
use uuid::Uuid;

use super::{Connection, Delivery, connection::REPLY_SUCCESS};
use crate::error::{Error, ErrorKind};

/// An unused marker expires after 7 days, as its job does.
const EXPIRES_MS: i64 = 7 * 24 * 3600 * 1000;

pub(crate) struct SoloMarker<'a> {
    delivery: &'a Delivery,
    name: ShortString,
}

impl<'a> SoloMarker<'a> {
    pub(crate) fn of(delivery: &'a Delivery, queue: &QueueName) -> Self {
        // The name comes from the whole body, since two batches can have a job with one id.
        let body = Uuid::new_v5(&Uuid::NAMESPACE_OID, delivery.body());
        // No work queue's name can start with a tilde.
        let name = format!("~alone.{}", Uuid::new_v5(&body, queue.as_str().as_bytes()));
        Self { delivery, name: name.into() }
    }

    pub(crate) async fn exists(&self) -> Result<bool, Error> {
        match self.declare(QueueDeclareOptions { passive: true, ..<_>::default() }).await {
            Err(error) if error.kind() == ErrorKind::Topology || self.is_refusal(&error) => {
                Ok(false)
            }
            found => found.map(|()| true),
        }
    }

    /// Declares the marker. Returns the broker's refusal if this user may not declare it.
    pub(crate) async fn set(&self) -> Result<Option<Error>, Error> {
        match self.declare(QueueDeclareOptions::durable()).await {
            Err(error) if self.is_refusal(&error) => Ok(Some(error)),
            set => set.map(|()| None),
        }
    }

    pub(crate) async fn clear(&self) -> Result<(), Error> {
        let channel = self.channel().await?;
        self.finish(&channel, channel.queue_delete(self.name.clone(), <_>::default())).await
    }

    /// As [`clear`](Self::clear), when the delivery's own connection is gone.
    pub(crate) async fn clear_through(&self, connection: &Connection) -> Result<(), Error> {
        let channel = connection.channel().await?;
        connection.request(channel.queue_delete(self.name.clone(), <_>::default())).await?;
        connection.request(channel.close(REPLY_SUCCESS, "".into())).await
    }

    async fn declare(&self, options: QueueDeclareOptions) -> Result<(), Error> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        arguments.insert("x-expires".into(), AMQPValue::LongLongInt(EXPIRES_MS));
        let channel = self.channel().await?;
        self.finish(&channel, channel.queue_declare(self.name.clone(), options, arguments)).await
    }

    /// Each request has a channel of its own, because a refusal closes the channel.
    async fn channel(&self) -> Result<Channel, Error> {
        self.delivery.connection().channel().await
    }

    async fn finish<T>(
        &self,
        channel: &Channel,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<(), Error> {
        let connection = self.delivery.connection();
        connection.request(request).await?;
        connection.request(channel.close(REPLY_SUCCESS, "".into())).await
    }

    fn is_refusal(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Broker && self.delivery.is_held()
    }
}
