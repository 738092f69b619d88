//! Wraps a payload in its envelope, ready for sending.

use std::time::Duration;

use federation_core::{
    Envelope, Job, JobId, Priority, QueueName,
    internal::{Draft, fresh_id},
};

use tracing::Span;

use super::{Message, Origin, PublishConnection, PublishError, PublishOptions, Publisher};
use crate::{
    amqp::{DeliveryState, Properties, Route},
    process::identity,
};

/// A job that is encoded and ready to be sent.
#[derive(Debug, Clone)]
pub struct Outgoing {
    pub(crate) id: JobId,
    pub(crate) queue: QueueName,
    pub(crate) body: Vec<u8>,
    pub(crate) delay: Duration,
    pub(crate) state: DeliveryState,
    pub(crate) batch: Option<String>,
    /// The publish's span, which ends when this is dropped.
    _span: Span,
}

/// A job's parent and batch.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Lineage<'a> {
    pub parent_id: Option<JobId>,
    pub batch: Option<&'a str>,
}

impl Outgoing {
    /// Wraps `job` in a new envelope.
    pub fn new<J: Job>(job: &J, options: &PublishOptions) -> Result<Self, PublishError> {
        Self::within(Lineage::default(), J::QUEUE, job, options, fresh_id)
    }

    /// `new_id` names a job that has no key.
    pub(crate) fn within(
        lineage: Lineage<'_>,
        default_queue: &str,
        job: &impl serde::Serialize,
        options: &PublishOptions,
        new_id: impl FnOnce() -> JobId,
    ) -> Result<Self, PublishError> {
        let queue: QueueName = options.queue.as_deref().unwrap_or(default_queue).parse()?;
        let id = options.key.as_ref().map_or_else(new_id, |key| JobId::for_key(&queue, key));
        Self::encode(id, lineage, queue, job, options).map(Self::traced)
    }

    /// A job of a join, which has no span of its own since there may be very many.
    pub(crate) fn with_id(
        id: JobId,
        lineage: Lineage<'_>,
        queue: &str,
        job: &impl serde::Serialize,
        options: &PublishOptions,
    ) -> Result<Self, PublishError> {
        let mut job = Self::encode(id, lineage, queue.parse()?, job, options)?;
        job.body.shrink_to_fit();
        Ok(job)
    }

    fn encode(
        id: JobId,
        Lineage { parent_id, batch }: Lineage<'_>,
        queue: QueueName,
        job: &impl serde::Serialize,
        options: &PublishOptions,
    ) -> Result<Self, PublishError> {
        let draft = Draft { id, queue: &queue, source: Some(&identity::PROGRAM), parent_id, batch };
        let body = draft.encode(job).map_err(PublishError::unencodable)?;
        let job = Self::of_body(id, queue, body, options.delay);
        let job = job.with_priority(options.priority.unwrap_or_default());
        Ok(Self { batch: batch.map(str::to_owned), ..job })
    }

    /// Sends an existing envelope, byte for byte, to `queue`.
    pub fn resend(envelope: &Envelope, queue: QueueName, delay: Duration) -> Self {
        Self::of_body(envelope.id(), queue, envelope.as_json().into(), delay).traced()
    }

    /// The same job under another id. An envelope has its own id before any other text.
    #[cfg(feature = "postgres")]
    pub(crate) fn renamed(&self, id: JobId) -> Self {
        let body =
            String::from_utf8_lossy(&self.body).replacen(&self.id.to_string(), &id.to_string(), 1);
        Self { id, body: body.into(), ..self.clone() }
    }

    /// The same job with this priority.
    #[must_use]
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.state.priority = priority;
        self
    }

    fn of_body(id: JobId, queue: QueueName, body: Vec<u8>, delay: Duration) -> Self {
        Self { id, queue, body, delay, state: <_>::default(), batch: None, _span: Span::none() }
    }

    #[cfg_attr(not(feature = "otel"), allow(unused_mut))]
    fn traced(mut self) -> Self {
        #[cfg(feature = "otel")]
        {
            (self._span, self.state.trace) =
                crate::observe::traces::publishing(self.id, &self.queue);
        }
        self
    }

    /// Publishes it and waits for the confirm. It can be sent again after a failure.
    pub async fn send(&self, publisher: &Publisher) -> Result<JobId, PublishError> {
        publisher.connection.publish(self).await
    }

    pub(crate) fn message(&self) -> Message<'_> {
        Message {
            id: self.id,
            route: Route::to(&self.queue, self.delay),
            body: &self.body,
            properties: Properties::fresh(self.id, &self.state),
            origin: Origin::Producer,
        }
    }
}

impl PublishConnection {
    pub(crate) async fn publish(&self, job: &Outgoing) -> Result<JobId, PublishError> {
        self.send(&job.message()).await.map(|()| job.id)
    }
}
