//! Sends dead jobs back, at a set rate: a plain job as a copy, and a ledger's job through its row.

use std::{collections::VecDeque, time::Duration};

use federation_core::QueueName;
use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until};

use super::DeadJob;
use crate::{
    amqp::{DeliveryState, Route},
    error::ErrorKind,
    ledger::{JobStore, Restarted, Ticket},
    publish::{Message, Origin, PublishConnection, PublishError},
};

/// The most copies that await their confirm, and so the most that a killed replay can duplicate.
const REPLAY_WINDOW: usize = 64;

type Sent = (DeadJob, Result<(), PublishError>);

pub(super) struct Resender<'a> {
    publishing: &'a PublishConnection,
    store: Option<&'a dyn JobStore>,
    gap: Duration,
    /// When the next copy may go.
    due: Instant,
    waiting: VecDeque<DeadJob>,
    in_flight: FuturesUnordered<BoxFuture<'a, Sent>>,
}

impl<'a> Resender<'a> {
    pub(super) fn new(
        publishing: &'a PublishConnection,
        store: Option<&'a dyn JobStore>,
        gap: Duration,
    ) -> Self {
        let (waiting, in_flight) = <_>::default();
        Self { publishing, store, gap, due: Instant::now(), waiting, in_flight }
    }

    pub(super) fn add(&mut self, jobs: Vec<DeadJob>) {
        self.due = self.due.max(Instant::now());
        self.waiting.extend(jobs);
    }

    /// Forgets the jobs that have not been sent. Those in flight still give their results.
    pub(super) fn stop(&mut self) {
        self.waiting.clear();
    }

    /// The next result, or `None` when no job is left. It is cancel-safe.
    pub(super) async fn next(&mut self) -> Option<Sent> {
        loop {
            let has_room = self.in_flight.len() < REPLAY_WINDOW;
            if has_room
                && self.due <= Instant::now()
                && let Some(job) = self.waiting.pop_front()
            {
                let (publishing, store) = (self.publishing, self.store);
                self.in_flight.push(Box::pin(async move {
                    let sent = send_back(&job, publishing, store).await;
                    (job, sent)
                }));
                self.due += self.gap;
                continue;
            }
            tokio::select! {
                Some(sent) = self.in_flight.next() => return Some(sent),
                () = sleep_until(self.due), if has_room && !self.waiting.is_empty() => {}
                else => return None,
            }
        }
    }
}

async fn send_back(
    job: &DeadJob,
    publishing: &PublishConnection,
    store: Option<&dyn JobStore>,
) -> Result<(), PublishError> {
    let unknown = || PublishError::Invalid { cause: "it does not say where it failed".into() };
    let queue: QueueName = job.queue().ok_or_else(unknown)?.parse()?;
    let envelope = job.edited.clone().or_else(|| job.envelope());
    let restarted = match (envelope.as_ref().and_then(|it| Ticket::of(it, &job.state)), store) {
        (Some(ticket), Some(store)) => store.restart(ticket, &queue, Duration::ZERO).await,
        (Some(_), None) if job.state.stamp.is_some() => {
            Ok(Restarted::Refused("it is a tracked or batch job, so set FEDERATION_DATABASE_URL"))
        }
        _ => Ok(Restarted::Plain),
    };
    match restarted {
        Ok(Restarted::Plain) => {}
        Ok(Restarted::Yes) => return Ok(()),
        Ok(Restarted::Needless(cause)) => {
            return Err(PublishError::Needless { cause: cause.into() });
        }
        Ok(Restarted::Refused(cause)) => return Err(PublishError::Invalid { cause: cause.into() }),
        Err(error) if error.kind() == ErrorKind::Topology => {
            return Err(PublishError::Unroutable { queue: queue.to_string() });
        }
        Err(error) => return Err(PublishError::not_sent(error)),
    }
    let DeliveryState { epoch, trace, .. } = job.state.clone();
    let epoch = epoch.filter(|epoch| *epoch == Ticket::PLAIN_EPOCH);
    let fresh = DeliveryState { epoch, trace, ..DeliveryState::default() };
    let message = Message {
        id: job.id(),
        route: Route::Work(queue),
        body: job.edited.as_ref().map_or(job.body(), |edited| edited.as_json().as_bytes()),
        properties: job.delivery.copy_properties(&fresh),
        origin: Origin::Producer,
    };
    publishing.send(&message).await
}
