//! Applies pauses, holds and stops, by subscribing and unsubscribing the consumer.

use std::{collections::VecDeque, future::pending, pin::pin, time::Duration};

use federation_core::{Outcome, internal::Backoff};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{consumer::Consumer, handle::Orders, observer::Observer};
use crate::{amqp::Delivery, observe::Event};

const PROBE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(8);

/// When a stopping worker gives up waiting for a step.
#[derive(Clone, Copy)]
pub(super) enum StopDeadline {
    /// When its grace is over, or it is told to stop at once.
    Grace,
    /// A few seconds after the stop or the step's start, even if it was told to stop at once.
    Settling,
}

pub(super) struct FlowControl {
    pub consumer: Consumer,
    orders: watch::Receiver<Orders>,
    /// The last orders that were applied. A change from these causes an event.
    applied: Orders,
    grace: Option<Duration>,
    hold_until: Option<Instant>,
    /// Probes in a row that found the dependency down.
    outages: u32,
    /// Deliveries that came while the last job was being settled, or while the consumer unsubscribed.
    early: VecDeque<Delivery>,
    observer: Observer,
}

impl FlowControl {
    pub(super) fn new(
        consumer: Consumer,
        orders: watch::Receiver<Orders>,
        grace: Option<Duration>,
        observer: Observer,
    ) -> Self {
        let applied = Orders::default();
        Self {
            consumer,
            orders,
            applied,
            grace,
            hold_until: None,
            outages: 0,
            early: VecDeque::new(),
            observer,
        }
    }

    pub(super) fn wants_jobs(&self) -> bool {
        let orders = self.orders.borrow();
        !orders.paused && orders.stop.is_none() && self.hold_until.is_none()
    }

    /// Waits for a delivery. Returns `None` when the worker should end.
    pub(super) async fn next_job(&mut self) -> Option<Delivery> {
        loop {
            self.apply_orders().await;
            if let Some(delivery) = self.early.pop_front() {
                return Some(delivery);
            } else if self.applied.stop.is_some() {
                return None;
            } else if self.wants_jobs() {
                self.consumer.subscribe().await;
            }
            tokio::select! {
                biased;
                _ = self.orders.changed() => {}
                () = until(self.hold_until) => self.hold_until = None,
                delivery = self.consumer.next() => if delivery.is_some() { return delivery },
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
            self.apply_orders().await;
            let deadline = self.applied.stop.and_then(|asked| match on_stop {
                StopDeadline::Grace if self.applied.at_once => Some(asked),
                StopDeadline::Grace => asked.checked_add(self.grace?),
                StopDeadline::Settling => Some(asked.max(began) + SETTLE_TIMEOUT),
            });
            tokio::select! {
                biased;
                value = &mut step => return Some(value),
                _ = self.orders.changed() => {}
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
            self.unsubscribe().await;
        }
        let before = std::mem::replace(&mut self.applied, orders);
        if orders.paused != before.paused {
            self.observer.emit(if orders.paused { Event::Paused } else { Event::Resumed });
        }
        if orders.stop.is_some() && before.stop.is_none() {
            self.observer.emit(Event::Stopping);
        }
    }

    /// Starts a hold if the run found a dependency down.
    pub(super) fn hold_if_unavailable(&mut self, outcome: &Outcome) {
        let Outcome::Unavailable { hold, .. } = outcome else {
            self.outages = 0;
            return;
        };
        self.outages = self.outages.saturating_add(1);
        let wait = PROBE_BACKOFF.after(self.outages).max(*hold).min(LONGEST_HOLD);
        self.hold_until = Some(Instant::now() + wait);
        self.observer.emit(Event::Holding { wait });
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
