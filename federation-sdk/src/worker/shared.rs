//! What the slots of a running group share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use federation_core::QueueName;
use tokio::runtime::Handle;

use super::{
    handle::{Orders, WorkerHandle},
    presence::Presence,
    redelivery::RecentDeliveries,
};
use crate::{
    fleet::Holds,
    handler::Executor,
    ledger::JobStore,
    observe::{Event, Observer},
    publish::PublishConnection,
};

/// Shared by all slots.
pub(super) struct GroupShared {
    pub handle: WorkerHandle,
    pub grace: Option<Duration>,
    /// The application's runtime, where the handlers run.
    pub runtime: Handle,
    pub publishing: Arc<PublishConnection>,
    pub store: Option<Arc<dyn JobStore>>,
    pub limiter: crate::limits::Limiter,
    pub observer: Observer,
    pub slots: usize,
    pub paused_slots: AtomicUsize,
    pub stopping_slots: AtomicUsize,
}

impl GroupShared {
    /// Counts a slot's change of orders. A pause or a stop is announced once every slot has applied it.
    pub(super) fn slot_applied(&self, before: Orders, after: Orders) {
        let is_last = |count: &AtomicUsize| count.fetch_add(1, Relaxed) + 1 == self.slots;
        if after.paused && !before.paused && is_last(&self.paused_slots) {
            self.observer.emit(Event::Paused);
        } else if before.paused
            && !after.paused
            && self.paused_slots.fetch_sub(1, Relaxed) == self.slots
        {
            self.observer.emit(Event::Resumed);
        }
        if after.stop.is_some() && before.stop.is_none() && is_last(&self.stopping_slots) {
            self.observer.emit(Event::Stopping);
        }
    }
}

/// Shared by the slots of one queue.
pub(super) struct QueueShared {
    pub group: Arc<GroupShared>,
    pub queue: QueueName,
    pub executor: Executor,
    /// The group's observer, with this queue's metrics.
    pub observer: Observer,
    pub presence: Arc<Presence>,
    pub holds: Arc<Holds>,
    pub recent: RecentDeliveries,
}
