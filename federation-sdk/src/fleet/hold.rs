//! A queue's hold after a handler has found a dependency down. All slots that a process has
//! on the queue share one hold, and one of them at a time probes.

use std::{
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use federation_core::{JobId, Outcome, QueueName};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::hold_state::{Failure, Gate, HoldState, Reaction, SlotId};
use crate::config::Config;

/// How long a prober waits for a job before the queue counts as empty. The jobs that failed
/// are back after a second.
pub(crate) const EMPTY_QUEUE_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Holds {
    /// The broker's nodes, the vhost and the queue.
    place: String,
    database_url: Option<SecretString>,
    state: Mutex<HoldState>,
    gate: watch::Sender<Option<Gate>>,
    /// The slots that could take a job, were it not for the hold.
    free_slots: AtomicUsize,
    /// Wakes the reporter when there is news for the fleet.
    reporter: Mutex<Weak<Notify>>,
}

/// Counts a slot as free to probe, until it is dropped.
pub(crate) struct FreeSlot<'a>(&'a AtomicUsize);

impl Drop for FreeSlot<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl SlotId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

impl Holds {
    /// The holds that this process's workers of `queue` share.
    pub(crate) fn of(config: &Config, queue: &QueueName) -> Arc<Self> {
        static ALL: Mutex<Vec<Weak<Holds>>> = Mutex::new(Vec::new());
        let nodes = config.endpoints.iter().map(|node| format!("{node}/{} ", node.vhost));
        let place = nodes.collect::<String>() + queue.as_str();
        let url = config.database_url.as_ref().map(ExposeSecret::expose_secret);
        let is_same = |holds: &Arc<Self>| {
            holds.place == place && holds.database_url.as_ref().map(|it| it.expose_secret()) == url
        };
        let mut all = ALL.lock();
        all.retain(|holds| holds.strong_count() > 0);
        if let Some(holds) = all.iter().filter_map(Weak::upgrade).find(is_same) {
            return holds;
        }
        let (state, gate, free_slots, reporter) = <_>::default();
        let database_url = config.database_url.clone();
        let holds = Arc::new(Self { place, database_url, state, gate, free_slots, reporter });
        all.push(Arc::downgrade(&holds));
        holds
    }

    /// `None` while there is no hold.
    pub(crate) fn watch(&self) -> watch::Receiver<Option<Gate>> {
        self.gate.subscribe()
    }

    /// Why the queue is on hold, if it is.
    pub(crate) fn cause(&self) -> Option<String> {
        self.state.lock().cause().map(str::to_owned)
    }

    /// Whether only other processes' failures are behind the hold.
    pub(crate) fn is_imposed(&self) -> bool {
        self.state.lock().is_imposed()
    }

    pub(crate) fn prober(&self) -> Option<SlotId> {
        self.gate.borrow().and_then(|gate| gate.prober)
    }

    pub(crate) fn free_slot(&self) -> FreeSlot<'_> {
        self.free_slots.fetch_add(1, Relaxed);
        FreeSlot(&self.free_slots)
    }

    /// Makes `slot` the prober, if a probe is due.
    pub(crate) fn offer_to_probe(&self, slot: SlotId) {
        self.update(|state, now| state.offer_to_probe(slot, now));
    }

    /// Ends the hold, if `slot` is the prober.
    pub(crate) fn found_no_job(&self, slot: SlotId) {
        self.update(|state, now| state.found_no_job(slot, now));
    }

    /// Waits for a run that begins now. A probe counts as a success as soon as it has run for
    /// much longer than a failure takes.
    pub(crate) async fn time_probe<T>(
        &self,
        job: JobId,
        began: Instant,
        run: impl Future<Output = T>,
    ) -> T {
        let (patience, mut run) = (self.state.lock().probe_patience(), pin!(run));
        if let Some(patience) = patience {
            match timeout(patience, &mut run).await {
                Ok(outcome) => return outcome,
                Err(_) => self.update(|state, now| state.succeeded(job, began, now)),
            }
        }
        run.await
    }

    /// Updates the hold from the outcome of a run that `began` then. `job` is `None` if the
    /// handler did not run.
    pub(crate) fn record(&self, job: Option<JobId>, outcome: &Outcome, began: Instant) -> Reaction {
        self.update(|state, now| match (outcome, job) {
            (Outcome::Unavailable { hold, error, .. }, _) => {
                let failure =
                    Failure { job, cause: error.clone(), asked: *hold, took: now - began };
                state.failed(failure, began, now)
            }
            // A run that was cut short says nothing about the dependency.
            (Outcome::HandedBack | Outcome::Cancelled, _) | (_, None) => Reaction::default(),
            (_, Some(job)) => {
                state.succeeded(job, began, now);
                Reaction::default()
            }
        })
    }

    pub(super) fn has_free_slot(&self) -> bool {
        self.free_slots.load(Relaxed) > 0
    }

    pub(super) fn set_reporter(&self, wake: &Arc<Notify>) {
        *self.reporter.lock() = Arc::downgrade(wake);
    }

    /// Changes the state, and wakes the slots and the reporter if the change matters to them.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut HoldState, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let had_news = state.news.is_some();
        let result = change(&mut state, Instant::now());
        let gate = state.gate();
        self.gate.send_if_modified(|old| std::mem::replace(old, gate) != gate);
        if state.news.is_some()
            && !had_news
            && state.is_attached()
            && let Some(reporter) = self.reporter.lock().upgrade()
        {
            reporter.notify_one();
        }
        result
    }
}
