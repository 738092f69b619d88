//! Settles a delivery: a ticket's row or a plain job's confirmed copy, and then the ack.
//! This is the only place where a worker acks.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use federation_core::{
    Outcome,
    internal::{Backoff, fresh_id},
};

use crate::{
    amqp::{Delivery, DeliveryState, Failure, Route},
    error::Error,
    ledger::{Recorded, RunStore},
    observe::{Event, JobInfo, Observer},
    process::identity,
    publish::{Message, Origin, PublishConnection, PublishError},
};

/// As long as the shortest wait queue keeps a plain job.
const UNAVAILABLE_WAIT: Duration = Duration::from_secs(1);

/// What must happen to a delivery.
pub(super) struct Settlement {
    job: JobInfo,
    outcome: Outcome,
    /// The run whose outcome the ledger has yet to get.
    ledger: Option<Arc<dyn RunStore>>,
    /// A plain job's run, once it has been recorded.
    recorded: Option<Arc<dyn RunStore>>,
    /// How long the job waits before its next run.
    wait: Duration,
    copy: Option<(Route, DeliveryState)>,
    /// How long the handler ran. Taken when `JobFinished` is emitted, so that it is emitted once.
    elapsed: Option<Duration>,
}

impl Settlement {
    pub(super) fn new(
        job: JobInfo,
        outcome: Outcome,
        mut state: DeliveryState,
        elapsed: Duration,
    ) -> Self {
        let failure = |error: &str| Failure {
            reason: outcome.reason(),
            error: error.to_owned(),
            queue: Some(job.queue.to_string()),
            at: Some(SystemTime::now()),
            worker: Some(identity::PROCESS.clone()),
        };
        // A run that ended by itself clears the job of suspicion. The ledger does the same.
        if matches!(outcome, Outcome::Retry { .. } | Outcome::Snoozed { .. }) {
            state.crashes = 0;
        }
        // Even a job that goes straight back takes a wait queue, which is never
        // full. A requeue would count against the broker's delivery limit.
        let route = match &outcome {
            Outcome::Done | Outcome::Cancelled => None,
            Outcome::Retry { wait, error, .. } => {
                state.attempt = state.attempt.saturating_add(1);
                state.failure = Some(failure(error));
                Some(Route::after(*wait, &job.queue))
            }
            Outcome::Dead { error, .. } => {
                state.failure = Some(failure(error));
                Some(Route::Dead(job.queue.domain()))
            }
            Outcome::Snoozed { wait, .. } => Some(Route::after(*wait, &job.queue)),
            _ => Some(Route::after(Duration::ZERO, &job.queue)),
        };
        let copy = route.map(|route| (route, state));
        let wait = match outcome {
            Outcome::Retry { wait, .. } | Outcome::Snoozed { wait, .. } => wait,
            Outcome::Unavailable { .. } => UNAVAILABLE_WAIT,
            _ => Duration::ZERO,
        };
        Self { job, outcome, ledger: None, recorded: None, wait, copy, elapsed: Some(elapsed) }
    }

    /// For a job that goes back to its queue without a run.
    pub(super) fn requeue(job: JobInfo, state: DeliveryState, wait: Duration) -> Self {
        let copy = Some((Route::after(wait, &job.queue), state));
        Self {
            job,
            outcome: Outcome::HandedBack,
            ledger: None,
            recorded: None,
            wait,
            copy,
            elapsed: None,
        }
    }

    /// For a ticket that is void.
    pub(super) fn discard(job: JobInfo) -> Self {
        Self {
            job,
            outcome: Outcome::Done,
            ledger: None,
            recorded: None,
            wait: Duration::ZERO,
            copy: None,
            elapsed: None,
        }
    }

    /// Gives the outcome to the ledger. A job that has a row goes on from there, and needs no copy.
    pub(super) fn with_ledger(self, ledger: Arc<dyn RunStore>) -> Self {
        Self { copy: self.copy.filter(|_| !ledger.has_row()), ledger: Some(ledger), ..self }
    }

    /// Makes a job that goes straight back wait instead.
    pub(super) fn with_wait(mut self, wait: Duration) -> Self {
        if let Some((route, _)) = &mut self.copy {
            *route = Route::after(wait, &self.job.queue);
        }
        Self { wait, ..self }
    }

    pub(super) fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// Returns when the job is acked, or when the broker has taken it back.
    /// Until then it stays unacked, which costs no delivery.
    pub(super) async fn settle(
        &mut self,
        delivery: &Delivery,
        publishing: &PublishConnection,
        observer: &Observer,
    ) {
        let mut failures = 0u32;
        while let Err(error) = self.prepare(delivery, publishing).await {
            self.report(observer, error.to_string());
            failures = failures.saturating_add(1);
            tokio::time::sleep(Backoff::RECOVERY.after(failures)).await;
        }
        if !delivery.is_held() || delivery.ack().await.is_err() {
            let error = "the connection was lost, so the broker will deliver it again";
            return self.report(observer, error.into());
        }
        self.recorded.take().into_iter().for_each(|run| run.acked(&self.outcome));
        if let Some(elapsed) = self.elapsed.take() {
            let (job, outcome) = (self.job.clone(), self.outcome.clone());
            observer.emit(Event::JobFinished { job, outcome, elapsed });
        }
    }

    /// Does all that must come before the ack. The copy comes last, so that a
    /// failure of another step never doubles it.
    async fn prepare(
        &mut self,
        delivery: &Delivery,
        publishing: &PublishConnection,
    ) -> Result<(), Error> {
        if let Some(ledger) = &self.ledger
            && ledger.record(&self.outcome, self.wait).await? == Recorded::Cancelled
        {
            self.outcome = Outcome::Cancelled;
        }
        if let Some(run) = self.ledger.take() {
            self.recorded = Some(run).filter(|run| !run.has_row());
        }
        self.copy(delivery, publishing).await.map_err(PublishError::into_error)
    }

    async fn copy(
        &self,
        delivery: &Delivery,
        publishing: &PublishConnection,
    ) -> Result<(), PublishError> {
        let Some((route, state)) = self.copy.as_ref().filter(|_| delivery.is_held()) else {
            return Ok(());
        };
        let message = Message {
            id: self.job.id.unwrap_or_else(fresh_id),
            route: route.clone(),
            body: delivery.body(),
            properties: delivery.copy_properties(state),
            origin: Origin::Worker,
        };
        // The send is boxed, so that a job that is done does not pay for its size.
        Box::pin(publishing.send(&message)).await
    }

    pub(super) fn report(&self, observer: &Observer, error: String) {
        let (job, outcome) = (self.job.clone(), self.outcome.clone());
        observer.emit(Event::SettleFailed { job, outcome, error });
    }
}
