//! What a running worker offers its handler.

use std::sync::Arc;

use federation_core::{JobError, QueueName};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};

use crate::{
    Error, ErrorKind, PublishError,
    books::Books,
    context::{Backend, CheckpointKey, Setback},
    publisher::{Outbox, Outgoing},
};

pub(super) struct Services {
    pub queue: QueueName,
    pub outbox: Arc<Outbox>,
    pub books: Arc<dyn Books>,
}

/// A missing queue needs an operator, so the worker holds. All else passes.
fn setback(error: Error) -> Setback {
    match error.kind() {
        ErrorKind::Topology => Setback::Final(JobError::unavailable(error)),
        _ => Setback::Passing(error.to_string()),
    }
}

impl Services {
    async fn follow_up(&self, job: &Outgoing) -> Result<(), Error> {
        if let Some(batch) = job.batch.as_ref().filter(|_| self.books.are_kept()) {
            // A row for a queue that does not exist would stay pending for good.
            self.outbox.expect_queue(&job.queue).await?;
            if self.books.enlist(batch, job).await? {
                return self.books.feed(batch, &job.queue).await;
            }
        }
        let sent = match job.queue == self.queue {
            // We are who drains this queue, so waiting for room would never end.
            true => self.outbox.send_or_defer(job.message()).await,
            false => self.outbox.send(&job.message()).await,
        };
        sent.map_err(PublishError::into_error)
    }
}

impl Backend for Services {
    fn publish<'a>(&'a self, job: &'a Outgoing) -> BoxFuture<'a, Result<(), Setback>> {
        self.follow_up(job).map_err(setback).boxed()
    }

    fn keeps_checkpoints(&self) -> bool {
        self.books.are_kept()
    }

    fn load_checkpoint(
        &self,
        key: CheckpointKey,
    ) -> BoxFuture<'_, Result<Option<String>, Setback>> {
        self.books.load_checkpoint(key).map_err(setback).boxed()
    }

    fn save_checkpoint(
        &self,
        key: CheckpointKey,
        json: String,
    ) -> BoxFuture<'_, Result<(), Setback>> {
        self.books.save_checkpoint(key, json).map_err(setback).boxed()
    }
}
