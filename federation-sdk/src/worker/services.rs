//! What a running worker offers its handler.

use std::{sync::Arc, time::Duration};

use federation_core::{JobError, QueueName};
use futures_util::future::BoxFuture;

use crate::{
    PublishError,
    context::{Backend, Setback},
    publisher::{Outbox, Outgoing},
    route::Route,
};

pub(super) struct Services {
    pub queue: QueueName,
    pub outbox: Arc<Outbox>,
}

impl Services {
    async fn follow_up(&self, job: &Outgoing) -> Result<(), Setback> {
        let mut sent = self.outbox.publish(job).await;
        if matches!(sent, Err(PublishError::Rejected { .. })) && job.queue == self.queue {
            // We are who drains this queue, so waiting for room would never end.
            sent = self.outbox.publish_by(Route::after(Duration::ZERO, &job.queue), job).await;
        }
        sent.map(drop).map_err(|error| match error {
            PublishError::Unroutable { .. } => Setback::Final(JobError::unavailable(error)),
            error => Setback::Passing(error.to_string()),
        })
    }
}

impl Backend for Services {
    fn publish<'a>(&'a self, job: &'a Outgoing) -> BoxFuture<'a, Result<(), Setback>> {
        Box::pin(self.follow_up(job))
    }
}
