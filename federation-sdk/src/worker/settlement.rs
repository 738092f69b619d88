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
    identity,
    publisher::{Message, Origin, Outbox},
    route::Route,
    stamp::{Failure, Stamp},
};

/// What must happen to a delivery.
pub(super) struct Settlement {
    pub job: JobInfo,
    pub outcome: Outcome,
    copy: Option<(Route, Stamp)>,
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
        Self { job, outcome, copy: route.map(|route| (route, stamp)), untold: Some(elapsed) }
    }

    /// For a job that goes round again without a run.
    pub(super) fn requeue(job: JobInfo, stamp: Stamp, wait: Duration) -> Self {
        let copy = Some((Route::after(wait, &job.queue), stamp));
        Self { job, outcome: Outcome::HandedBack, copy, untold: None }
    }

    /// Returns when the job is acked, or when the broker has taken it back.
    /// Until then it stays unacked, which costs no delivery.
    pub(super) async fn carry_out(
        &mut self,
        delivery: &Delivery,
        outbox: &Outbox,
        observer: &Observer,
    ) {
        let mut failures = 0u32;
        while delivery.is_held() {
            let Err(error) = self.copy(delivery, outbox).await else {
                if delivery.ack().await.is_err() {
                    break;
                }
                if let Some(elapsed) = self.untold.take() {
                    let (job, outcome) = (self.job.clone(), self.outcome.clone());
                    observer.emit(Event::JobFinished { job, outcome, elapsed });
                }
                return;
            };
            self.report(observer, error.to_string());
            failures = failures.saturating_add(1);
            tokio::time::sleep(Backoff::RECOVERY.after(failures)).await;
        }
        self.report(
            observer,
            "the connection was lost, so the broker will deliver it again".into(),
        );
    }

    async fn copy(&self, delivery: &Delivery, outbox: &Outbox) -> Result<(), PublishError> {
        let Some((route, stamp)) = &self.copy else { return Ok(()) };
        let message = Message {
            id: self.job.id.unwrap_or_else(fresh_id),
            route: route.clone(),
            body: delivery.body(),
            properties: delivery.copy_properties(stamp),
            origin: Origin::Worker,
        };
        outbox.send(&message).await
    }

    pub(super) fn report(&self, observer: &Observer, error: String) {
        let (job, outcome) = (self.job.clone(), self.outcome.clone());
        observer.emit(Event::SettleFailed { job, outcome, error });
    }
}
