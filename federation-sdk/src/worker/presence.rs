//! What one queue of a worker shows to the fleet and the metrics, and the fleet's orders for it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use federation_core::{JobId, Outcome, QueueName, internal::headline};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{WorkerHandle, handle::QueueState, isolation};
use crate::{
    config::Config,
    fleet::{DueRetry, Holds, JobReport, LastRun, Participant, PauseOrder, QueueReport, SlotId},
    handler::RunReport,
    observe::{ConnectionState, Event, Observer},
};

/// How long a new worker waits for its orders before it says so.
/// A handler may ask for any wait, and a much longer one would not fit in a date.
const LONGEST_REPORTED_WAIT: Duration = Duration::from_secs(365 * 86_400);
const FIRST_ORDERS_WAIT: Duration = Duration::from_secs(10);

/// What the fleet has asked of a queue.
#[derive(Debug, Default)]
pub(super) struct FleetOrders {
    /// False while a new worker waits for its orders.
    has_started: bool,
    pauses: Vec<PauseOrder>,
}

impl FleetOrders {
    pub(super) fn allow_jobs(&self) -> bool {
        self.has_started && self.pauses.is_empty()
    }
}

#[derive(Default)]
enum SlotWork {
    #[default]
    None,
    /// The slot has passed its last check of the orders, and will start a job.
    Starting,
    Running {
        id: JobId,
        attempt: u32,
        started_at: SystemTime,
        report: Arc<RunReport>,
    },
}

pub(super) struct Presence {
    queue: QueueName,
    handle: WorkerHandle,
    connection: QueueState,
    holds: Arc<Holds>,
    orders: watch::Sender<FleetOrders>,
    slots: Vec<(SlotId, Mutex<SlotWork>)>,
    /// When a report was last stored, and the queue's silent workers. `None` with no database.
    last_report: Mutex<Option<(Instant, u32)>>,
    last_plain_run: Mutex<Option<LastRun>>,
}

/// Shows a slot's job in the report, until it is dropped.
pub(super) struct Listing {
    presence: Arc<Presence>,
    slot: usize,
}

impl Presence {
    pub(super) fn new(
        config: &Config,
        queue: &QueueName,
        slots: usize,
        handle: &WorkerHandle,
        connection: QueueState,
    ) -> Self {
        Self {
            queue: queue.clone(),
            handle: handle.clone(),
            connection,
            holds: Holds::of(config, queue),
            orders: <_>::default(),
            // A worker with more slots than a connection has channels does not start.
            slots: (0..slots.min(u16::MAX.into()))
                .map(|_| (SlotId::next(), <_>::default()))
                .collect(),
            last_report: <_>::default(),
            last_plain_run: <_>::default(),
        }
    }

    pub(super) fn orders(&self) -> watch::Receiver<FleetOrders> {
        self.orders.subscribe()
    }

    pub(super) fn note_plain_run(&self, outcome: &Outcome) {
        let mut last = self.last_plain_run.lock();
        let (at, known) = (chrono::Utc::now(), last.as_ref());
        let (failures, retry) = match outcome {
            Outcome::Done => (0, None),
            Outcome::Retry { error, wait, .. } => {
                let due = at + (*wait).min(LONGEST_REPORTED_WAIT);
                let retry = DueRetry { at: due, error: headline(error).to_owned() };
                (known.map_or(0, |it| it.failures).saturating_add(1), Some(retry))
            }
            _ => return,
        };
        let retry = retry.max(last.take().and_then(|it| it.retry));
        *last = Some(LastRun { at, failures, retry });
    }

    pub(super) fn slot_id(&self, slot: usize) -> SlotId {
        self.slots[slot].0
    }

    /// Whether a slot would take a job now, if the broker had one.
    pub(super) fn has_idle_slot(&self) -> bool {
        self.handle.is_ready()
            && !self.handle.is_paused()
            && self.orders.borrow().allow_jobs()
            && self.holds.cause().is_none()
            && isolation::of_this_process().watch().borrow().has_room()
            && self.slots.iter().any(|(_, work)| matches!(*work.lock(), SlotWork::None))
    }

    /// Call this before the slot's last check of the orders. No pause is acknowledged from
    /// then until the job has started, or the listing is dropped.
    pub(super) fn starting(self: &Arc<Self>, slot: usize) -> Listing {
        *self.slots[slot].1.lock() = SlotWork::Starting;
        Listing { presence: self.clone(), slot }
    }

    /// Tells `observer` of the fleet's pauses and holds. Runs until it is dropped.
    pub(super) async fn follow_fleet(self: Arc<Self>, observer: Observer) {
        *self.last_report.lock() = Some((Instant::now(), 0));
        let (mut orders, mut gate) = (self.orders(), self.holds.watch());
        if timeout(FIRST_ORDERS_WAIT, orders.wait_for(|it| it.has_started)).await.is_err() {
            tracing::warn!(
                queue = %self.queue,
                "cannot read the fleet's orders: taking no job until Postgres answers, since the queue may be paused"
            );
        }
        let (mut was_paused, mut was_imposed) = (false, false);
        loop {
            let (queue, pause) = (self.queue.clone(), orders.borrow().pauses.last().cloned());
            match (std::mem::replace(&mut was_paused, pause.is_some()), pause) {
                (false, Some(PauseOrder { actor, reason, .. })) => {
                    observer.emit(Event::FleetPaused { queue, by: actor, reason })
                }
                (true, None) => observer.emit(Event::FleetResumed { queue }),
                _ => {}
            }
            let is_imposed = self.holds.is_imposed();
            if is_imposed && !was_imposed {
                observer.emit(Event::Holding { queue: self.queue.clone(), wait: Duration::ZERO });
                tracing::warn!(error = self.holds.cause(), "other workers found a dependency down");
            }
            was_imposed = is_imposed;
            tokio::select! {
                _ = orders.changed() => {}
                _ = gate.changed() => {}
            }
        }
    }
}

impl Listing {
    pub(super) fn running(&self, id: JobId, attempt: u32, report: Arc<RunReport>) {
        *self.work().lock() =
            SlotWork::Running { id, attempt, started_at: SystemTime::now(), report };
    }

    pub(super) fn has_started(&self) -> bool {
        matches!(*self.work().lock(), SlotWork::Running { .. })
    }

    fn work(&self) -> &Mutex<SlotWork> {
        &self.presence.slots[self.slot].1
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        *self.work().lock() = SlotWork::None;
    }
}

impl Participant for Presence {
    fn queue(&self) -> &QueueName {
        &self.queue
    }

    fn holds(&self) -> &Arc<Holds> {
        &self.holds
    }

    fn report(&self) -> QueueReport {
        // The pauses are read before the slots, so a slot that starts later has seen them.
        let mut obeyed_pauses: Vec<_> =
            self.orders.borrow().pauses.iter().map(|it| it.id).collect();
        let mut jobs = Vec::new();
        for (_, work) in &self.slots {
            match &*work.lock() {
                SlotWork::None => {}
                SlotWork::Starting => obeyed_pauses.clear(),
                SlotWork::Running { id, attempt, started_at, report } => jobs.push(JobReport {
                    id: *id,
                    attempt: *attempt,
                    started_at: (*started_at).into(),
                    progress: report.progress(),
                }),
            }
        }
        let prober = self.holds.prober();
        QueueReport {
            queue: self.queue.to_string(),
            slots: self.slots.len(),
            is_connected: self.connection.get() == ConnectionState::Connected,
            is_stopping: self.handle.stopping().is_cancelled(),
            last_plain_run: self.last_plain_run.lock().clone(),
            is_self_paused: self.handle.is_paused(),
            obeyed_pauses,
            hold: self.holds.cause(),
            is_probing: self.slots.iter().any(|(slot, _)| Some(*slot) == prober),
            jobs,
        }
    }

    fn obey(&self, pauses: Vec<PauseOrder>) -> bool {
        self.orders.send_if_modified(|orders| {
            std::mem::replace(&mut orders.pauses, pauses) != orders.pauses
        })
    }

    fn start(&self) {
        self.orders.send_if_modified(|orders| !std::mem::replace(&mut orders.has_started, true));
    }

    fn reported(&self, silent_workers: u32) {
        *self.last_report.lock() = Some((Instant::now(), silent_workers));
    }
}

#[cfg(feature = "prometheus")]
impl crate::observe::Health for Presence {
    fn connection_state(&self) -> ConnectionState {
        self.connection.get()
    }

    fn is_ready(&self) -> bool {
        self.handle.is_ready() && self.orders.borrow().has_started
    }

    fn standing(&self) -> crate::observe::Standing {
        let last_report = *self.last_report.lock();
        crate::observe::Standing {
            is_paused_by_fleet: !self.orders.borrow().pauses.is_empty(),
            is_paused_by_handle: self.handle.is_paused(),
            is_holding: self.holds.cause().is_some(),
            report_age: last_report.map(|(at, _)| at.elapsed()),
            silent_workers: last_report.map(|(_, silent)| silent),
        }
    }
}
