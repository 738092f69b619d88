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

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use federation_core::{Envelope, JobError, Outcome, QueueName, internal::judge};
use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    gate::{Gate, Patience},
    intake::Intake,
    observer::Observer,
    settlement::Settlement,
    triage::{Decision, Triage},
};
use crate::{
    Event, JobInfo,
    amqp::Delivery,
    books::{Books, Claim, Entry},
    executor::{Executor, Run, Stage, undecodable},
    publisher::Outbox,
    stamp::Stamp,
};

/// How long a copy of a batch job waits while another worker has the job.
const TAKEN_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Supervisor {
    pub queue: QueueName,
    pub executor: Executor,
    pub stage: Stage,
    pub outbox: Arc<Outbox>,
    pub books: Arc<dyn Books>,
    pub observer: Observer,
    pub gate: Gate,
    pub triage: Triage,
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
        let mut lingering = None;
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
                self.claim_and_run(&delivery, decision, envelope, job, stamp, &mut lingering).await
            }
        };

        if lingering.is_some() {
            self.gate.intake.close().await;
        }
        let settling = settlement.carry_out(&delivery, &self.outbox, &*self.books, &self.observer);
        if self.gate.attend(settling, Patience::Settling).await.is_none() {
            let error = "the worker stopped; the broker will deliver it again";
            settlement.report(&self.observer, error.into());
        }
        self.triage.remember(&delivery, settlement);
        if let Some(mut run) = lingering {
            tracing::warn!("the handler still blocks its thread: taking no job until it returns");
            self.gate.attend(run.ended(), Patience::Settling).await;
        }
    }

    /// Runs or parks the job unless its batch says otherwise. A handler that could not be
    /// dropped is left in `lingering`.
    async fn claim_and_run(
        &mut self,
        delivery: &Delivery,
        decision: Decision,
        envelope: Envelope,
        job: JobInfo,
        mut stamp: Stamp,
        lingering: &mut Option<Run>,
    ) -> Settlement {
        let mut entry = Entry::of(&envelope, &job, &stamp);
        let claim = match entry.batch {
            Some(_) => {
                self.gate.attend(self.books.claim(&entry, &envelope), Patience::Settling).await
            }
            None => Some(Ok(Claim::Unlisted)),
        };
        let _lease = match claim {
            Some(Ok(Claim::Granted { epoch, lease })) => {
                (stamp.epoch, entry.epoch) = (Some(epoch), Some(epoch));
                Some(lease)
            }
            Some(Ok(Claim::Unlisted)) => {
                entry.batch = None;
                None
            }
            Some(Ok(Claim::Spent)) => {
                tracing::info!("acking without a run: its batch has it as done, or sent it again");
                return Settlement::skip(job, entry);
            }
            Some(Ok(Claim::Taken)) => return Settlement::requeue(job, stamp, TAKEN_WAIT),
            Some(Err(error)) => {
                let outcome =
                    judge(Err(JobError::unavailable(error)), job.attempt, &<_>::default());
                self.gate.note(&outcome);
                return Settlement::new(job, outcome, stamp, Duration::ZERO);
            }
            None => return Settlement::requeue(job, stamp, Duration::ZERO),
        };

        if let Decision::Dead(outcome) = decision {
            return Settlement::new(job, outcome, stamp, Duration::ZERO).entered(entry);
        }

        let (began, age) = (Instant::now(), envelope.created_at().elapsed().unwrap_or_default());
        self.observer.emit(Event::JobStarted { job: job.clone(), age });
        let receipt = entry.batch.is_none().then(|| delivery.receipt());
        let mut run = self.executor.start(envelope, &stamp, &self.stage, move |ctx| {
            // Where nothing must come before the ack, it need not wait for this thread to wake.
            let is_plain = !ctx.touched_checkpoint.load(Relaxed)
                && !ctx.is_stopping()
                && !ctx.worker.is_paused();
            if let Some(receipt) = receipt.filter(|_| is_plain) {
                receipt.ack().now_or_never();
            }
        });
        let outcome = match self.gate.attend(run.outcome(), Patience::Grace).await {
            Some(outcome) => outcome,
            None => run.abort().await,
        };
        #[cfg(feature = "otel")]
        crate::otel::ended(&outcome);
        self.gate.note(&outcome);
        entry.touched_checkpoint = run.context.touched_checkpoint.load(Relaxed);
        *lingering = Some(run).filter(Run::lingers);
        Settlement::new(job, outcome, stamp, began.elapsed()).entered(entry)
    }
}
