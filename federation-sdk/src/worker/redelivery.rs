//! Decides from a delivery's history whether it may run. It counts crashes, and
//! recognises a job that this worker ran just before it lost its connection.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use federation_core::{Outcome, Reason, internal::dead};

use super::settlement::Settlement;
use crate::amqp::{Delivery, DeliveryState};

const MAX_CRASHES: u32 = 5;
const MAX_REMEMBERED: usize = 64;

pub(super) enum Decision {
    Run,
    /// This worker ran it, and lost the connection before the ack arrived.
    AlreadyRun(Box<Settlement>),
    /// Publish a copy without running the job, so that the copy's headers store its state.
    Requeue(Duration),
    Dead(Outcome),
}

#[derive(Default)]
pub(super) struct Redeliveries {
    hasher: RandomState,
    session: u64,
    /// The last settlement, by its delivery's fingerprint. Only the next delivery shows that its ack arrived.
    last: Option<(u64, Settlement)>,
    /// Settlements whose acks may have been lost with a connection.
    unsettled: VecDeque<(u64, Settlement)>,
    /// A classic queue flags all its jobs as redelivered after a broker crash.
    /// A worker that lived through a lost connection does not blame them.
    after_reconnect: bool,
}

impl Redeliveries {
    fn fingerprint(&self, delivery: &Delivery) -> u64 {
        let DeliveryState { attempt, epoch, .. } = delivery.state();
        self.hasher.hash_one((delivery.body(), attempt, epoch))
    }

    /// Adds the crashes that this delivery shows to `state`.
    pub(super) fn decide(
        &mut self,
        delivery: &Delivery,
        state: &mut DeliveryState,
        session: u64,
    ) -> Decision {
        let last = self.last.take();
        if std::mem::replace(&mut self.session, session) != session {
            self.after_reconnect = session > 1;
            self.unsettled.extend(last);
            self.unsettled.drain(..self.unsettled.len().saturating_sub(MAX_REMEMBERED));
        }
        let counted = delivery.delivery_count();
        if !delivery.redelivered() {
            self.after_reconnect = false;
            // A count on a first delivery is another client's. Left on the
            // message, it would later pass for the broker's.
            return match state.remaining {
                None if counted == 0 => run_or_park(state),
                wait => Decision::Requeue(wait.unwrap_or_default()),
            };
        }

        let fingerprint = self.fingerprint(delivery);
        let known = self.unsettled.iter().position(|(known, _)| *known == fingerprint);
        if let Some((_, settlement)) = known.and_then(|at| self.unsettled.remove(at)) {
            return Decision::AlreadyRun(settlement.into());
        }
        if let Some(wait) = state.remaining {
            return Decision::Requeue(wait);
        }
        if counted == 0 && self.after_reconnect {
            return run_or_park(state);
        }
        state.crashes = state.crashes.saturating_add(counted.max(1));
        match run_or_park(state) {
            // A classic queue keeps no count, so ours must be stored before the run.
            Decision::Run if counted == 0 => Decision::Requeue(Duration::ZERO),
            decision => decision,
        }
    }

    pub(super) fn remember(&mut self, delivery: &Delivery, settlement: Settlement) {
        self.last = Some((self.fingerprint(delivery), settlement));
    }
}

/// Every path to a run comes through here. A first delivery can carry the fifth
/// crash too, if the job had to wait for a lease or a database before it was parked.
fn run_or_park(state: &DeliveryState) -> Decision {
    if state.crashes < MAX_CRASHES {
        return Decision::Run;
    }
    let error = "five workers died or lost their connection while they held this job";
    Decision::Dead(dead(Reason::Crashed, error))
}
