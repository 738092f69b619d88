//! Takes one delivery at a time through its steps:
//!
//! ```text
//!   wait for a job ──▶ check its history ──▶ isolate ──▶ admit ──▶ run ──▶ settle ──┐
//!     ▲   │ stop                                                                    │
//!     │   └──▶ end                                                                  │
//!     └─────────────────────────────────────────────────────────────────────────────┘
//! ```
//!
//! The consumer is subscribed only while nothing forbids a new job. It unsubscribes
//! before the ack, so the broker sends nothing that would not be run.

use std::{sync::Arc, time::Duration};

use federation_core::{Envelope, JobId, Outcome, Reason, internal::dead};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{
    admission::{Admission, admit},
    consumer::Consumer,
    flow_control::{FlowControl, StopDeadline},
    follow_ups,
    isolation::{self, ALONE_FROM, MAX_CRASHES, Permit, SUSPECT_FROM},
    presence::Listing,
    redelivery::{CrashCounter, Decision},
    settlement::Settlement,
    shared::QueueShared,
    suspect,
};
use crate::{
    amqp::{Delivery, DeliveryState, SoloMarker},
    handler::{Run, undecodable},
    ledger::{RunStore, Ticket},
    observe::{Event, JobInfo},
    runtime,
};

const CRASHED_ALONE: &str = "it crashed the process while it ran alone, unless that was killed; \
                             four workers had died holding it before";
const CUT_OFF: &str = "ten workers died or lost their connection while they held this job";
const CRASHED: &str = "five workers died or lost their connection while they held this job";
/// How long a job waits after the broker could not say whether it crashed alone.
const MARKER_RETRY: Duration = Duration::from_secs(5);
/// How long a suspect waits for other slots to send their deliveries back. If it
/// crashed the process sooner, the crash would count against those too.
const CLEARING_TIME: Duration = Duration::from_secs(1);

pub(super) struct Slot {
    number: usize,
    shared: Arc<QueueShared>,
    flow: FlowControl,
    crashes: CrashCounter,
}

/// A delivery, and what it takes up until it is settled.
struct ActiveDelivery {
    delivery: Arc<Delivery>,
    job: JobInfo,
    state: DeliveryState,
    permit: Option<Permit<'static>>,
    listing: Option<Listing>,
    /// A handler that was dropped, but still blocks its thread.
    lingering: Option<Run>,
}

impl ActiveDelivery {
    fn ended(&self, outcome: Outcome, elapsed: Duration) -> Settlement {
        Settlement::new(self.job.clone(), outcome, self.state.clone(), elapsed)
    }

    fn requeue(&self, wait: Duration) -> Settlement {
        Settlement::requeue(self.job.clone(), self.state.clone(), wait)
    }

    /// A ticket's history is in its row, so what the broker says of it does not count.
    fn is_ticket(&self) -> bool {
        self.state.stamp.is_some()
    }

    fn marker(&self) -> SoloMarker<'_> {
        SoloMarker::of(&self.delivery, &self.job.queue)
    }
}

impl Slot {
    pub(super) fn new(number: usize, consumer: Consumer, shared: Arc<QueueShared>) -> Self {
        let flow = FlowControl::new(consumer, number, shared.clone());
        Self { number, shared, flow, crashes: CrashCounter::default() }
    }

    pub(super) async fn run(mut self) -> Consumer {
        while let Some(delivery) = self.flow.next_job().await {
            #[cfg_attr(not(feature = "otel"), allow(unused_mut))]
            let mut state = delivery.state();
            let envelope = Envelope::decode(delivery.body()).map_err(|error| undecodable(&error));
            let id = envelope.as_ref().ok().map(Envelope::id);
            let job = JobInfo { id, queue: self.shared.queue.clone(), attempt: state.attempt };
            // The span has the error level, so that a log line keeps its job's fields under any filter.
            let span = tracing::error_span!(
                "job",
                id = id.map(tracing::field::display),
                queue = %job.queue,
                attempt = job.attempt,
            );
            #[cfg(feature = "otel")]
            crate::observe::traces::running(&span, &mut state.trace);
            let active = ActiveDelivery {
                delivery: delivery.into(),
                job,
                state,
                permit: None,
                listing: None,
                lingering: None,
            };
            self.process(active, envelope).instrument(span).await;
        }
        self.flow.consumer
    }

    async fn process(&mut self, mut active: ActiveDelivery, envelope: Result<Envelope, Outcome>) {
        let shared = self.shared.clone();
        let is_ticket = active.is_ticket();
        let known = async {
            if is_ticket {
                None
            } else {
                shared.recent.begin(self.number, &active.delivery, &active.state).await
            }
        };
        // On a stop, the other slot's run still ends within the grace.
        let mut settlement = match self.flow.await_step(known, StopDeadline::Grace).await {
            Some(Some(settlement)) => settlement,
            Some(None) => self.decide(&mut active, envelope).await,
            None => active.requeue(Duration::ZERO),
        };

        if active.lingering.is_some() {
            self.flow.unsubscribe().await;
        }
        let (group, observer) = (&shared.group, &shared.observer);
        let settling = async {
            settlement.settle(&active.delivery, &group.publishing, observer).await;
            if settlement.outcome().reason() == Some(Reason::Crashed) && !active.is_ticket() {
                // A marker that stays expires by itself.
                let _ = Box::pin(active.marker().clear()).await;
            }
        };
        if self.flow.await_step(settling, StopDeadline::Settling).await.is_none() {
            settlement
                .report(observer, "the worker stopped; the broker will deliver it again".into());
        }
        match is_ticket {
            true => drop(settlement),
            false => shared.recent.end(self.number, settlement),
        }
        // A handler that never returns must not keep a suspect waiting forever.
        drop(active.permit);
        if let Some(mut run) = active.lingering {
            tracing::warn!("the handler still blocks its thread: taking no job until it returns");
            self.flow.await_step(run.ended(), StopDeadline::Settling).await;
        }
    }

    /// Works out how to settle a delivery that this worker has not run before.
    async fn decide(
        &mut self,
        active: &mut ActiveDelivery,
        envelope: Result<Envelope, Outcome>,
    ) -> Settlement {
        let decision = match active.is_ticket() {
            true => Decision::Run,
            false => self.crashes.decide(
                &active.delivery,
                &mut active.state,
                self.flow.consumer.sessions(),
            ),
        };
        let settlement = match (envelope, decision) {
            (Ok(envelope), decision) => self.decide_job(active, envelope, decision).await,
            (Err(_), Decision::Requeue(wait)) => active.requeue(wait),
            (Err(outcome), Decision::Run) => active.ended(outcome, Duration::ZERO),
        };
        active.listing.take_if(|listing| !listing.has_started());
        let (executor, runtime) = (&self.shared.executor, &self.shared.group.runtime);
        // So many crashes may be the doing of a hook, which would then never let the job be parked.
        if active.state.crashes < 2 * MAX_CRASHES
            && let Some(hooks) = executor.before_park(
                active.delivery.body(),
                &active.job,
                settlement.outcome(),
                runtime,
            )
        {
            self.flow.await_step(hooks, StopDeadline::Settling).await;
        }
        settlement
    }

    async fn decide_job(
        &mut self,
        active: &mut ActiveDelivery,
        envelope: Envelope,
        decision: Decision,
    ) -> Settlement {
        let mut verdict = None;
        if active.state.crashes >= MAX_CRASHES && active.is_ticket() {
            // A row counts only the crashes of its runs, and the last of those was alone.
            verdict = Some(dead(Reason::Crashed, CRASHED_ALONE));
        } else if active.state.crashes >= 2 * MAX_CRASHES {
            // A job that outlasts `consumer_timeout` loses its connection in every run.
            verdict = Some(dead(Reason::Crashed, CUT_OFF));
        } else if active.state.crashes >= MAX_CRASHES {
            let judging = suspect::is_guilty(active.marker(), self.flow.consumer.sessions() > 1);
            match self.flow.await_step(Box::pin(judging), StopDeadline::Settling).await {
                Some(Ok(is_guilty)) => {
                    verdict = is_guilty.then(|| dead(Reason::Crashed, CRASHED_ALONE))
                }
                _ => return active.requeue(MARKER_RETRY),
            }
        }
        match decision {
            // A hook could crash on the job too, so with hooks it is parked as it would be run.
            _ if verdict.is_some() && !self.shared.executor.has_middleware() => {}
            Decision::Requeue(wait) => return active.requeue(wait),
            Decision::Run if self.enter(active, &envelope).await => {}
            Decision::Run => return active.requeue(Duration::ZERO),
        }

        let began = Instant::now();
        let admitting =
            admit(self.shared.group.store.as_deref(), &envelope, &active.job, &active.state);
        let ledger = match self.flow.await_step(admitting, StopDeadline::Settling).await {
            Some(Admission::Plain) => self
                .shared
                .group
                .store
                .as_ref()
                .map(|store| store.plain_run(envelope.id(), &active.job.queue)),
            Some(Admission::Claimed(run, attempt)) => {
                (active.state.attempt, active.job.attempt) = (attempt, attempt);
                Some(run)
            }
            Some(Admission::Refused(settlement)) => return *settlement,
            Some(Admission::Unavailable(outcome)) => {
                self.update_hold(None, &outcome, began);
                return active.ended(outcome, Duration::ZERO);
            }
            None => return active.requeue(Duration::ZERO),
        };
        let settlement = match verdict {
            Some(outcome) => active.ended(outcome, Duration::ZERO),
            None if active.state.crashes < SUSPECT_FROM => {
                self.run_handler(active, envelope, ledger.as_ref()).await
            }
            None => Box::pin(self.run_suspect(active, envelope, ledger.as_ref())).await,
        };
        ledger.into_iter().fold(settlement, Settlement::with_ledger)
    }

    /// Takes a place among the process's running jobs. False if the job must go back,
    /// as when it was on its way while the consumer unsubscribed.
    async fn enter(&mut self, active: &mut ActiveDelivery, envelope: &Envelope) -> bool {
        if self.flow.may_start() {
            let (state, store) = (&active.state, self.shared.group.store.as_deref());
            let entering = async {
                let entering = isolation::of_this_process().enter(state.crashes);
                match (Ticket::of(envelope, state), store) {
                    (Some(ticket), Some(store)) if state.crashes >= SUSPECT_FROM => {
                        tokio::select! {
                            permit = entering => permit,
                            never = store.keep_ticket(ticket) => match never {},
                        }
                    }
                    _ => entering.await,
                }
            };
            active.permit = self.flow.await_step(entering, StopDeadline::Immediate).await.flatten();
        }
        active.listing = Some(self.shared.presence.starting(self.number));
        // A suspect may have waited long, so the orders and its channel are checked again.
        active.permit.is_some() && self.flow.may_start() && active.delivery.is_held()
    }

    /// Runs a job that has been present at several crashes.
    async fn run_suspect(
        &mut self,
        active: &mut ActiveDelivery,
        envelope: Envelope,
        ledger: Option<&Arc<dyn RunStore>>,
    ) -> Settlement {
        let crashes = active.state.crashes;
        if active.permit.as_ref().is_some_and(Permit::displaces_others) {
            tracing::warn!(
                crashes,
                "this job was present at several crashes, so fewer jobs run beside it"
            );
            self.flow.await_step(sleep(CLEARING_TIME), StopDeadline::Immediate).await;
            if !self.flow.may_start() || !active.delivery.is_held() {
                return active.ended(Outcome::HandedBack, Duration::ZERO);
            }
        }
        if crashes < ALONE_FROM || active.is_ticket() {
            return self.run_handler(active, envelope, ledger).await;
        }
        match self.flow.await_step(active.marker().set(), StopDeadline::Settling).await {
            Some(Ok(None)) => {}
            // Without markers the count alone must decide, or the job would kill workers for ever.
            Some(Ok(Some(_))) if crashes >= MAX_CRASHES => {
                return active.ended(dead(Reason::Crashed, CRASHED), Duration::ZERO);
            }
            Some(Ok(Some(error))) => {
                tracing::warn!(%error, "cannot record that the job runs alone")
            }
            _ => return active.ended(Outcome::HandedBack, Duration::ZERO),
        }
        let (delivery, shared) = (active.delivery.clone(), self.shared.clone());
        let clearing = runtime::spawn(async move {
            let marker = SoloMarker::of(&delivery, &shared.queue);
            suspect::clear_when_lost(marker, &delivery, &shared.group.publishing).await;
        });
        let settlement = self.run_handler(active, envelope, ledger).await;
        let marker = active.marker();
        if !matches!(
            self.flow.await_step(marker.clear(), StopDeadline::Settling).await,
            Some(Ok(()))
        ) && !active.delivery.is_held()
        {
            self.flow.await_step(clearing, StopDeadline::Settling).await;
        }
        settlement
    }

    async fn run_handler(
        &mut self,
        active: &mut ActiveDelivery,
        envelope: Envelope,
        ledger: Option<&Arc<dyn RunStore>>,
    ) -> Settlement {
        let (QueueShared { group, executor, observer, holds, .. }, began) =
            (&*self.shared, Instant::now());
        let (id, age) = (envelope.id(), envelope.created_at().elapsed().unwrap_or_default());
        observer.emit(Event::JobStarted { job: active.job.clone(), age });
        let services = follow_ups::services(&self.shared, &active.job, ledger);
        if let Some(listing) = &active.listing {
            listing.running(id, active.job.attempt, services.report.clone());
        }
        let mut run = executor.start(envelope, &active.state, services, &group.runtime);
        let running = holds.time_probe(id, began, run.outcome());
        let outcome = match self.flow.await_step(running, StopDeadline::Grace).await {
            Some(outcome) => outcome,
            None => run.abort().await,
        };
        #[cfg(feature = "otel")]
        crate::observe::traces::ended(&outcome);
        if active.state.epoch.is_none() {
            self.shared.presence.note_plain_run(&outcome);
        }
        let own_wait = self.update_hold(Some(id), &outcome, began);

        let mut settlement = active.ended(outcome, began.elapsed());
        if let Some(wait) = own_wait {
            settlement = settlement.with_wait(wait);
        }
        active.lingering = Some(run).filter(Run::lingers);
        settlement
    }

    /// Returns how long the job must wait, if it alone says `unavailable`.
    fn update_hold(
        &self,
        job: Option<JobId>,
        outcome: &Outcome,
        began: Instant,
    ) -> Option<Duration> {
        let reaction = self.shared.holds.record(job, outcome, began);
        if let Some(wait) = reaction.hold {
            self.shared.observer.emit(Event::Holding { queue: self.shared.queue.clone(), wait });
        }
        reaction.job_wait
    }
}
