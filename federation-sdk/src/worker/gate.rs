//! Obeys pauses, holds and stops, by opening and closing the intake.

use std::{collections::VecDeque, future::pending, pin::pin, time::Duration};

use federation_core::{Outcome, internal::Backoff};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{handle::Orders, intake::Intake, observer::Observer};
use crate::{Event, amqp::Delivery};

const PROBES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);
const LAST_SETTLE: Duration = Duration::from_secs(8);

/// How long a stopping worker waits for a step.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    /// Until its grace is over, or it is told to stop at once.
    Grace,
    /// A few seconds, whatever it was told.
    Settling,
}

pub(super) struct Gate {
    pub intake: Intake,
    orders: watch::Receiver<Orders>,
    /// The orders that the observer has been told of.
    obeyed: Orders,
    grace: Option<Duration>,
    hold_until: Option<Instant>,
    /// Probes in a row that found the dependency down.
    outages: u32,
    /// Deliveries that came while the last job was being settled, or while the intake closed.
    early: VecDeque<Delivery>,
    observer: Observer,
}

impl Gate {
    pub(super) fn new(
        intake: Intake,
        orders: watch::Receiver<Orders>,
        grace: Option<Duration>,
        observer: Observer,
    ) -> Self {
        let obeyed = Orders::default();
        Self {
            intake,
            orders,
            obeyed,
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

    /// `None` when the worker should end.
    pub(super) async fn next_job(&mut self) -> Option<Delivery> {
        loop {
            self.obey().await;
            if let Some(delivery) = self.early.pop_front() {
                return Some(delivery);
            } else if self.obeyed.stop.is_some() {
                return None;
            } else if self.wants_jobs() {
                self.intake.open().await;
            }
            tokio::select! {
                biased;
                _ = self.orders.changed() => {}
                () = until(self.hold_until) => self.hold_until = None,
                delivery = self.intake.next() => if delivery.is_some() { return delivery },
            }
        }
    }

    /// Waits for a step of the job in hand, and keeps obeying orders meanwhile.
    /// `None` if the worker must stop before the step has ended.
    pub(super) async fn attend<T>(
        &mut self,
        step: impl Future<Output = T>,
        patience: Patience,
    ) -> Option<T> {
        let began = Instant::now();
        let mut step = pin!(step);
        loop {
            self.obey().await;
            let deadline = self.obeyed.stop.and_then(|asked| match patience {
                Patience::Grace if self.obeyed.at_once => Some(asked),
                Patience::Grace => asked.checked_add(self.grace?),
                Patience::Settling => Some(asked.max(began) + LAST_SETTLE),
            });
            tokio::select! {
                biased;
                value = &mut step => return Some(value),
                _ = self.orders.changed() => {}
                () = until(deadline) => return None,
                // Shows a cancelled consumer or a lost session at once.
                delivery = self.intake.next(), if self.early.is_empty() => self.early.extend(delivery),
            }
        }
    }

    /// Stops deliveries. One that was already on its way is kept for `next_job`.
    pub(super) async fn close_intake(&mut self) {
        self.early.extend(self.intake.close().await);
    }

    async fn obey(&mut self) {
        let orders = *self.orders.borrow_and_update();
        if !self.wants_jobs() {
            self.close_intake().await;
        }
        let before = std::mem::replace(&mut self.obeyed, orders);
        if orders.paused != before.paused {
            self.observer.emit(if orders.paused { Event::Paused } else { Event::Resumed });
        }
        if orders.stop.is_some() && before.stop.is_none() {
            self.observer.emit(Event::Stopping);
        }
    }

    /// Starts a hold if the run found a dependency down.
    pub(super) fn note(&mut self, outcome: &Outcome) {
        let Outcome::Unavailable { hold, .. } = outcome else {
            self.outages = 0;
            return;
        };
        self.outages = self.outages.saturating_add(1);
        let wait = PROBES.after(self.outages).max(*hold).min(LONGEST_HOLD);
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
