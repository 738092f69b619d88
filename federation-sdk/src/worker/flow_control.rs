//! Says when a slot may take a job. It applies pauses, stops, holds and crash
//! isolation by subscribing and unsubscribing the slot's consumer.

use std::{collections::VecDeque, future::pending, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    consumer::Consumer,
    handle::Orders,
    isolation::{self, Occupancy},
    presence::FleetOrders,
    shared::QueueShared,
};
use crate::{
    amqp::Delivery,
    fleet::{EMPTY_QUEUE_WAIT, Gate, SlotId},
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(8);

/// When a stopping worker gives up waiting for a step.
#[derive(Clone, Copy)]
pub(super) enum StopDeadline {
    /// At once, for a step before the run.
    Immediate,
    /// When its grace is over, or it is told to stop at once.
    Grace,
    /// A few seconds after the stop or the step's start, even if it was told to stop at once.
    Settling,
}

pub(super) struct FlowControl {
    pub consumer: Consumer,
    slot: SlotId,
    shared: Arc<QueueShared>,
    orders: watch::Receiver<Orders>,
    /// The last orders that this slot applied.
    applied: Orders,
    fleet_orders: watch::Receiver<FleetOrders>,
    hold: watch::Receiver<Option<Gate>>,
    occupancy: watch::Receiver<Occupancy>,
    /// Deliveries that came while the last job was being settled, or while the consumer unsubscribed.
    early: VecDeque<Delivery>,
}

impl FlowControl {
    pub(super) fn new(consumer: Consumer, slot: usize, shared: Arc<QueueShared>) -> Self {
        Self {
            consumer,
            slot: shared.presence.slot_id(slot),
            orders: shared.group.handle.orders(),
            applied: Orders::default(),
            fleet_orders: shared.presence.orders(),
            hold: shared.holds.watch(),
            occupancy: isolation::of_this_process().watch(),
            early: VecDeque::new(),
            shared,
        }
    }

    /// Whether the orders and any hold let this slot start a job.
    pub(super) fn may_start(&self) -> bool {
        self.orders_allow_jobs()
            && self.hold.borrow().is_none_or(|hold| hold.prober == Some(self.slot))
    }

    fn orders_allow_jobs(&self) -> bool {
        let Orders { paused, stop, .. } = *self.orders.borrow();
        !paused && stop.is_none() && self.fleet_orders.borrow().allow_jobs()
    }

    /// Whether this slot could take a job, were it not for a hold.
    fn is_free(&self) -> bool {
        self.orders_allow_jobs()
            && self.consumer.has_session()
            && self.occupancy.borrow().has_room()
    }

    fn wants_jobs(&self) -> bool {
        self.may_start() && self.occupancy.borrow().has_room()
    }

    /// Waits for a delivery. Returns `None` when the slot should end.
    pub(super) async fn next_job(&mut self) -> Option<Delivery> {
        let free_since = Instant::now();
        loop {
            self.apply_orders().await;
            if let Some(delivery) = self.early.pop_front() {
                return Some(delivery);
            } else if self.applied.stop.is_some() {
                return None;
            } else if self.wants_jobs() {
                self.consumer.subscribe().await;
            }
            let holds = &self.shared.holds;
            let hold = (*self.hold.borrow()).filter(|_| self.is_free());
            let _free = hold.map(|_| holds.free_slot());
            let is_prober = hold.is_some_and(|hold| hold.prober == Some(self.slot));
            let probing_since = self.consumer.subscribed_since().filter(|_| is_prober);
            tokio::select! {
                biased;
                _ = self.orders.changed() => {}
                _ = self.fleet_orders.changed() => {}
                _ = self.hold.changed() => {}
                _ = self.occupancy.changed() => {}
                delivery = self.consumer.next() => if delivery.is_some() { return delivery },
                () = until(probing_since.map(|at| at.max(free_since) + EMPTY_QUEUE_WAIT)) => holds.found_no_job(self.slot),
                () = until(hold.and_then(|hold| hold.next_probe)) => holds.offer_to_probe(self.slot),
            }
        }
    }

    /// Waits for a step of the job in hand, and keeps applying orders meanwhile.
    /// `None` if the worker must stop before the step has ended.
    pub(super) async fn await_step<T>(
        &mut self,
        step: impl Future<Output = T>,
        on_stop: StopDeadline,
    ) -> Option<T> {
        let began = Instant::now();
        let mut step = pin!(step);
        loop {
            // A hold or a lack of room is applied when the next step begins, which is before the ack.
            self.apply_orders().await;
            let deadline = self.applied.stop.and_then(|asked| match on_stop {
                StopDeadline::Immediate => Some(asked),
                StopDeadline::Grace if self.applied.at_once => Some(asked),
                StopDeadline::Grace => asked.checked_add(self.shared.group.grace?),
                StopDeadline::Settling => Some(asked.max(began) + SETTLE_TIMEOUT),
            });
            tokio::select! {
                biased;
                value = &mut step => return Some(value),
                _ = self.orders.changed() => {}
                _ = self.fleet_orders.changed() => {}
                () = until(deadline) => return None,
                // Polling the consumer reports a cancel or a lost session while the job still runs.
                delivery = self.consumer.next(), if self.early.is_empty() => self.early.extend(delivery),
            }
        }
    }

    /// Stops deliveries. One that was already on its way is kept for `next_job`.
    pub(super) async fn unsubscribe(&mut self) {
        self.early.extend(self.consumer.unsubscribe().await);
    }

    async fn apply_orders(&mut self) {
        let orders = *self.orders.borrow_and_update();
        if !self.wants_jobs() {
            Box::pin(self.unsubscribe()).await;
        }
        let before = std::mem::replace(&mut self.applied, orders);
        self.shared.group.slot_applied(before, orders);
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
