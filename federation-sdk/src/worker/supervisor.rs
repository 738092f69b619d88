//! A worker's life, one job at a time:
//!
//! ```text
//!   wait for a job ──▶ triage ──▶ run ──▶ settle ──┐
//!     ▲   │ stop                                   │
//!     │   └──▶ end                                 │
//!     └────────────────────────────────────────────┘
//! ```
//!
//! The intake is open only while no pause, hold or stop forbids a new job. It
//! closes before the ack, so the broker sends nothing that we would not run.

use std::{sync::Arc, time::Duration};

use federation_core::{Envelope, Outcome, QueueName};
use tokio::{runtime::Handle, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    admission::{Admission, admit},
    follow_ups::RunFollowUps,
    gate::{Gate, Patience},
    intake::Intake,
    observer::Observer,
    settlement::Settlement,
    triage::{Decision, Triage},
};
use crate::{
    amqp::Delivery,
    event::{Event, JobInfo},
    handler::{Executor, Run, Services, undecodable},
    ledger::{JobStore, Lease},
    publisher::Outbox,
    runtime::Task,
    stamp::Stamp,
};

pub(super) struct Supervisor {
    pub queue: QueueName,
    pub executor: Executor,
    /// The application's runtime, where the handler runs.
    pub runtime: Handle,
    pub stopping: CancellationToken,
    pub outbox: Arc<Outbox>,
    pub store: Option<Arc<dyn JobStore>>,
    pub observer: Observer,
    pub gate: Gate,
    pub triage: Triage,
}

/// What must outlive a run until its delivery is settled.
#[derive(Default)]
struct Remains {
    /// Renews the job's lease.
    renewal: Option<Task<()>>,
    /// A handler that was dropped, but still blocks its thread.
    lingering: Option<Run>,
}

impl Supervisor {
    pub(super) async fn run(mut self) -> Intake {
        while let Some(delivery) = self.gate.next_job().await {
            let stamp = delivery.stamp();
            let envelope = Envelope::decode(delivery.body()).map_err(|error| undecodable(&error));
            let id = envelope.as_ref().ok().map(Envelope::id);
            let job = JobInfo { id, queue: self.queue.clone(), attempt: stamp.attempt };
            // At the level of errors, so that no filter strips a line of its job.
            let span = tracing::error_span!(
                "job",
                id = id.map(tracing::field::display),
                queue = %job.queue,
                attempt = job.attempt,
            );
            #[cfg(feature = "otel")]
            let stamp = crate::otel::running(&span, stamp);
            self.process(delivery, job, stamp, envelope).instrument(span).await;
        }
        self.gate.intake
    }

    async fn process(
        &mut self,
        delivery: Delivery,
        job: JobInfo,
        mut stamp: Stamp,
        envelope: Result<Envelope, Outcome>,
    ) {
        let decision = self.triage.decide(&delivery, &mut stamp, self.gate.intake.sessions());
        let mut remains = Remains::default();
        let mut settlement = match (decision, envelope) {
            (Decision::Known(settlement), _) => *settlement,
            (Decision::Requeue(wait), _) => Settlement::requeue(job, stamp, wait),
            (Decision::Dead(outcome), Err(_)) | (Decision::Run, Err(outcome)) => {
                Settlement::new(job, outcome, stamp, Duration::ZERO)
            }
            // It was on its way when the intake closed.
            (Decision::Run, _) if !self.gate.wants_jobs() => {
                Settlement::requeue(job, stamp, Duration::ZERO)
            }
            (decision, Ok(envelope)) => {
                self.admit_and_run(decision, envelope, job, stamp, &mut remains).await
            }
        };

        if remains.lingering.is_some() {
            self.gate.close_intake().await;
        }
        let settling =
            settlement.settle(&delivery, &self.outbox, self.store.as_deref(), &self.observer);
        if self.gate.attend(settling, Patience::Settling).await.is_none() {
            let error = "the worker stopped; the broker will deliver it again";
            settlement.report(&self.observer, error.into());
        }
        self.triage.remember(&delivery, settlement);
        drop(remains.renewal);
        if let Some(mut run) = remains.lingering {
            tracing::warn!("the handler still blocks its thread: taking no job until it returns");
            self.gate.attend(run.ended(), Patience::Settling).await;
        }
    }

    /// Runs or parks the job, if the ledger admits it.
    async fn admit_and_run(
        &mut self,
        decision: Decision,
        envelope: Envelope,
        job: JobInfo,
        stamp: Stamp,
        remains: &mut Remains,
    ) -> Settlement {
        let admitting = admit(self.store.as_deref(), &envelope, &job, &stamp);
        let lease = match self.gate.attend(admitting, Patience::Settling).await {
            Some(Admission::Plain) => None,
            Some(Admission::Claimed(lease, renewal)) => {
                remains.renewal = Some(renewal);
                Some(lease)
            }
            Some(Admission::Refused(settlement)) => return *settlement,
            Some(Admission::Unavailable(outcome)) => {
                self.gate.note(&outcome);
                return Settlement::new(job, outcome, stamp, Duration::ZERO);
            }
            None => return Settlement::requeue(job, stamp, Duration::ZERO),
        };
        let settlement = match decision {
            Decision::Dead(outcome) => Settlement::new(job, outcome, stamp, Duration::ZERO),
            _ => self.run_handler(envelope, job, stamp, lease.as_ref(), remains).await,
        };
        lease.into_iter().fold(settlement, Settlement::with_lease)
    }

    async fn run_handler(
        &mut self,
        envelope: Envelope,
        job: JobInfo,
        stamp: Stamp,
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
                outbox: self.outbox.clone(),
                store: self.store.clone(),
            }),
            checkpoints: self.store.clone().map(|store| store as _),
            stopping: self.stopping.clone(),
        };
        let mut run = self.executor.start(envelope, &stamp, services, &self.runtime);
        let outcome = match self.gate.attend(run.outcome(), Patience::Grace).await {
            Some(outcome) => outcome,
            None => run.abort().await,
        };
        #[cfg(feature = "otel")]
        crate::otel::ended(&outcome);
        self.gate.note(&outcome);

        // A batch job's checkpoint is cleared by the statement that records it as done.
        let is_plain_and_done = lease.is_none() && outcome == Outcome::Done;
        let mut settlement = Settlement::new(job, outcome, stamp, began.elapsed());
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
