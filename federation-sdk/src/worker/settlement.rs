//! Settling a job: from its outcome to a confirmed copy and an ack.

use std::time::{Duration, SystemTime};

use federation_core::{
    Outcome,
    internal::{Backoff, fresh_id},
};

use super::observer::Observer;
use crate::{
    Event, JobInfo, PublishError,
    amqp::Delivery,
    books::{Books, Entry},
    identity,
    publisher::{Message, Origin, Outbox},
    route::Route,
    stamp::{Failure, Stamp},
};

/// What must happen to a delivery.
pub(super) struct Settlement {
    job: JobInfo,
    outcome: Outcome,
    copy: Option<(Route, Stamp)>,
    /// For the ledger, and whether it has the outcome yet.
    entry: Option<Entry>,
    is_recorded: bool,
    /// The handler's time, until the observer has been told.
    untold: Option<Duration>,
}

impl Settlement {
    pub(super) fn new(job: JobInfo, outcome: Outcome, mut stamp: Stamp, elapsed: Duration) -> Self {
        let failure = |error: &str| Failure {
            reason: outcome.reason(),
            error: error.to_owned(),
            queue: Some(job.queue.to_string()),
            at: Some(SystemTime::now()),
            worker: Some(identity::PROCESS.clone()),
        };
        // Even a job that goes straight back takes a wait queue, which is never
        // full. A requeue would count against the broker's delivery limit.
        let route = match &outcome {
            Outcome::Done => None,
            Outcome::Retry { wait, error, .. } => {
                stamp.attempt = stamp.attempt.saturating_add(1);
                stamp.failure = Some(failure(error));
                Some(Route::after(*wait, &job.queue))
            }
            Outcome::Dead { error, .. } => {
                stamp.failure = Some(failure(error));
                Some(Route::Dead(job.queue.domain()))
            }
            Outcome::Snoozed { wait, .. } => Some(Route::after(*wait, &job.queue)),
            _ => Some(Route::after(Duration::ZERO, &job.queue)),
        };
        let copy = route.map(|route| (route, stamp));
        Self { job, outcome, copy, entry: None, is_recorded: false, untold: Some(elapsed) }
    }

    /// For a job that goes round again without a run.
    pub(super) fn requeue(job: JobInfo, stamp: Stamp, wait: Duration) -> Self {
        let copy = Some((Route::after(wait, &job.queue), stamp));
        Self {
            job,
            outcome: Outcome::HandedBack,
            copy,
            entry: None,
            is_recorded: true,
            untold: None,
        }
    }

    /// For a batch job that needs no run.
    pub(super) fn skip(job: JobInfo, entry: Entry) -> Self {
        Self {
            job,
            outcome: Outcome::Done,
            copy: None,
            entry: Some(entry),
            is_recorded: true,
            untold: None,
        }
    }

    pub(super) fn entered(self, entry: Entry) -> Self {
        Self { entry: Some(entry), ..self }
    }

    /// Returns when the job is acked, or when the broker has taken it back.
    /// Until then it stays unacked, which costs no delivery.
    pub(super) async fn carry_out(
        &mut self,
        delivery: &Delivery,
        outbox: &Outbox,
        books: &dyn Books,
        observer: &Observer,
    ) {
        let mut failures = 0u32;
        while let Err(error) = self.prepare(delivery, outbox, books).await {
            self.report(observer, error);
            failures = failures.saturating_add(1);
            tokio::time::sleep(Backoff::RECOVERY.after(failures)).await;
        }
        if !delivery.is_held() || delivery.ack().await.is_err() {
            let error = "the connection was lost, so the broker will deliver it again";
            self.report(observer, error.into());
        } else if let Some(elapsed) = self.untold.take() {
            let (job, outcome) = (self.job.clone(), self.outcome.clone());
            observer.emit(Event::JobFinished { job, outcome, elapsed });
        }
    }

    /// All that must hold before the ack. The copy comes last, so that a
    /// failure of another step never doubles it.
    async fn prepare(
        &mut self,
        delivery: &Delivery,
        outbox: &Outbox,
        books: &dyn Books,
    ) -> Result<(), String> {
        if let Some(entry) = &self.entry {
            if !self.is_recorded {
                books.record(entry, &self.outcome).await.map_err(|error| error.to_string())?;
                self.is_recorded = true;
            }
            if let Some(batch) = entry.batch.as_ref().filter(|_| delivery.is_held()) {
                books.feed(batch, &entry.queue).await.map_err(|error| error.to_string())?;
            }
        }
        self.copy(delivery, outbox).await.map_err(|error| error.to_string())
    }

    async fn copy(&self, delivery: &Delivery, outbox: &Outbox) -> Result<(), PublishError> {
        let Some((route, stamp)) = self.copy.as_ref().filter(|_| delivery.is_held()) else {
            return Ok(());
        };
        let message = Message {
            id: self.job.id.unwrap_or_else(fresh_id),
            route: route.clone(),
            body: delivery.body(),
            properties: delivery.copy_properties(stamp),
            origin: Origin::Worker,
        };
        // Boxed, so that a job that is done does not carry this future around.
        Box::pin(outbox.send(&message)).await
    }

    pub(super) fn report(&self, observer: &Observer, error: String) {
        let (job, outcome) = (self.job.clone(), self.outcome.clone());
        observer.emit(Event::SettleFailed { job, outcome, error });
    }
}
