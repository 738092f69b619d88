//! Takes one delivery at a time through its steps:
//!
//! ```text
//!   wait for a job ──▶ check redelivery ──▶ admit ──▶ run ──▶ settle ──┐
//!     ▲   │ stop                                                       │
//!     │   └──▶ end                                                     │
//!     └────────────────────────────────────────────────────────────────┘
//! ```
//!
//! The consumer is subscribed only while no pause, hold or stop forbids a new job. It
//! unsubscribes before the ack, so the broker sends nothing that would not be run.

use std::{sync::Arc, time::Duration};

use federation_core::{Envelope, Outcome, QueueName};
use tokio::{runtime::Handle, time::Instant};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    admission::{Admission, admit},
    consumer::Consumer,
    flow_control::{FlowControl, StopDeadline},
    follow_ups::RunFollowUps,
    observer::Observer,
    redelivery::{Decision, Redeliveries},
    settlement::Settlement,
};
use crate::{
    amqp::{Delivery, DeliveryState},
    handler::{Executor, Run, Services, undecodable},
    ledger::{JobStore, Lease},
    observe::{Event, JobInfo},
    publish::PublishConnection,
};

pub(super) struct Slot {
    pub queue: QueueName,
    pub executor: Executor,
    /// The application's runtime, where the handler runs.
    pub runtime: Handle,
    pub stopping: CancellationToken,
    pub publishing: Arc<PublishConnection>,
    pub store: Option<Arc<dyn JobStore>>,
    pub observer: Observer,
    pub flow: FlowControl,
    pub redeliveries: Redeliveries,
}

/// What must outlive a run until its delivery is settled.
#[derive(Default)]
struct Remains {
    /// Renews the job's lease.
    renewal: Option<AbortOnDropHandle<()>>,
    /// A handler that was dropped, but still blocks its thread.
    lingering: Option<Run>,
}

impl Slot {
    pub(super) async fn run(mut self) -> Consumer {
        while let Some(delivery) = self.flow.next_job().await {
            #[cfg_attr(not(feature = "otel"), allow(unused_mut))]
            let mut state = delivery.state();
            let envelope = Envelope::decode(delivery.body()).map_err(|error| undecodable(&error));
            let id = envelope.as_ref().ok().map(Envelope::id);
            let job = JobInfo { id, queue: self.queue.clone(), attempt: state.attempt };
            // The span has the error level, so that a log line keeps its job's fields under any filter.
            let span = tracing::error_span!(
                "job",
                id = id.map(tracing::field::display),
                queue = %job.queue,
                attempt = job.attempt,
            );
            #[cfg(feature = "otel")]
            crate::observe::traces::running(&span, &mut state.trace);
            self.process(delivery, job, state, envelope).instrument(span).await;
        }
        self.flow.consumer
    }

    async fn process(
        &mut self,
        delivery: Delivery,
        job: JobInfo,
        mut state: DeliveryState,
        envelope: Result<Envelope, Outcome>,
    ) {
        let decision =
            self.redeliveries.decide(&delivery, &mut state, self.flow.consumer.sessions());
        let mut remains = Remains::default();
        let mut settlement = match (decision, envelope) {
            (Decision::AlreadyRun(settlement), _) => *settlement,
            (Decision::Requeue(wait), _) => Settlement::requeue(job, state, wait),
            (Decision::Dead(outcome), Err(_)) | (Decision::Run, Err(outcome)) => {
                Settlement::new(job, outcome, state, Duration::ZERO)
            }
            // The delivery was on its way when the consumer unsubscribed.
            (Decision::Run, _) if !self.flow.wants_jobs() => {
                Settlement::requeue(job, state, Duration::ZERO)
            }
            (decision, Ok(envelope)) => {
                self.admit_and_run(decision, envelope, job, state, &mut remains).await
            }
        };

        if remains.lingering.is_some() {
            self.flow.unsubscribe().await;
        }
        let settling =
            settlement.settle(&delivery, &self.publishing, self.store.as_deref(), &self.observer);
        if self.flow.await_step(settling, StopDeadline::Settling).await.is_none() {
            let error = "the worker stopped; the broker will deliver it again";
            settlement.report(&self.observer, error.into());
        }
        self.redeliveries.remember(&delivery, settlement);
        drop(remains.renewal);
        if let Some(mut run) = remains.lingering {
            tracing::warn!("the handler still blocks its thread: taking no job until it returns");
            self.flow.await_step(run.ended(), StopDeadline::Settling).await;
        }
    }

    /// Runs or parks the job, if the ledger admits it.
    async fn admit_and_run(
        &mut self,
        decision: Decision,
        envelope: Envelope,
        job: JobInfo,
        state: DeliveryState,
        remains: &mut Remains,
    ) -> Settlement {
        let admitting = admit(self.store.as_deref(), &envelope, &job, &state);
        let lease = match self.flow.await_step(admitting, StopDeadline::Settling).await {
            Some(Admission::Plain) => None,
            Some(Admission::Claimed(lease, renewal)) => {
                remains.renewal = Some(renewal);
                Some(lease)
            }
            Some(Admission::Refused(settlement)) => return *settlement,
            Some(Admission::Unavailable(outcome)) => {
                self.flow.hold_if_unavailable(&outcome);
                return Settlement::new(job, outcome, state, Duration::ZERO);
            }
            None => return Settlement::requeue(job, state, Duration::ZERO),
        };
        let settlement = match decision {
            Decision::Dead(outcome) => Settlement::new(job, outcome, state, Duration::ZERO),
            _ => self.run_handler(envelope, job, state, lease.as_ref(), remains).await,
        };
        lease.into_iter().fold(settlement, Settlement::with_lease)
    }

    async fn run_handler(
        &mut self,
        envelope: Envelope,
        job: JobInfo,
        state: DeliveryState,
        lease: Option<&Lease>,
        remains: &mut Remains,
    ) -> Settlement {
        let (id, began) = (envelope.id(), Instant::now());
        let age = envelope.created_at().elapsed().unwrap_or_default();
        self.observer.emit(Event::JobStarted { job: job.clone(), age });
        let services = Services {
            follow_ups: Arc::new(RunFollowUps {
                queue: self.queue.clone(),
                batch: lease.map(|lease| lease.place.batch),
                publishing: self.publishing.clone(),
                store: self.store.clone(),
            }),
            checkpoints: self.store.clone().map(|store| store as _),
            stopping: self.stopping.clone(),
        };
        let mut run = self.executor.start(envelope, &state, services, &self.runtime);
        let outcome = match self.flow.await_step(run.outcome(), StopDeadline::Grace).await {
            Some(outcome) => outcome,
            None => run.abort().await,
        };
        #[cfg(feature = "otel")]
        crate::observe::traces::ended(&outcome);
        self.flow.hold_if_unavailable(&outcome);

        // A batch job's checkpoint is cleared by the statement that records it as done.
        let is_plain_and_done = lease.is_none() && outcome == Outcome::Done;
        let mut settlement = Settlement::new(job, outcome, state, began.elapsed());
        if is_plain_and_done && run.used_checkpoint() {
            settlement = settlement.with_checkpoint_cleared(id);
        } else if is_plain_and_done && let Some(store) = &self.store {
            // An earlier run may have left one. This run needed no database, so no outage may hold it up.
            store.clear_checkpoint_later(id);
        }
        remains.lingering = Some(run).filter(Run::lingers);
        settlement
    }
}
