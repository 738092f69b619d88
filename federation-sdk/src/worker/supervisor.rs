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
    executor::{Executor, Run, Stage, undecodable},
    publisher::Outbox,
    stamp::Stamp,
};

pub(super) struct Supervisor {
    pub queue: QueueName,
    pub executor: Executor,
    pub stage: Stage,
    pub outbox: Arc<Outbox>,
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
            (Decision::Dead(outcome), _) | (Decision::Run, Err(outcome)) => {
                Settlement::new(job, outcome, stamp, Duration::ZERO)
            }
            // It was on its way when the intake closed.
            (Decision::Run, _) if !self.gate.wants_jobs() => {
                Settlement::requeue(job, stamp, Duration::ZERO)
            }
            (Decision::Run, Ok(envelope)) => {
                let began = Instant::now();
                let (outcome, run) = self.execute(envelope, &job, &stamp).await;
                lingering = Some(run).filter(Run::lingers);
                Settlement::new(job, outcome, stamp, began.elapsed())
            }
        };

        if lingering.is_some() {
            self.gate.intake.close().await;
        }
        let settling = settlement.carry_out(&delivery, &self.outbox, &self.observer);
        if self.gate.attend(settling, Patience::Settling).await.is_none() {
            settlement.report(
                &self.observer,
                "the worker stopped; the broker will deliver it again".into(),
            );
        }
        self.triage.remember(&delivery, settlement);
        if let Some(mut run) = lingering {
            tracing::warn!("the handler still blocks its thread: taking no job until it returns");
            self.gate.attend(run.ended(), Patience::Settling).await;
        }
    }

    async fn execute(
        &mut self,
        envelope: Envelope,
        job: &JobInfo,
        stamp: &Stamp,
    ) -> (Outcome, Run) {
        self.observer.emit(Event::JobStarted { job: job.clone() });
        let mut run = self.executor.start(envelope, stamp, &self.stage);
        let outcome = match self.gate.attend(run.outcome(), Patience::Grace).await {
            Some(outcome) => outcome,
            None => run.abort().await,
        };
        self.gate.note(&outcome);
        (outcome, run)
    }
}
