//! Decides from a delivery's history whether it may run.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use federation_core::{Outcome, Reason, internal::dead};

use super::settlement::Settlement;
use crate::{amqp::Delivery, stamp::Stamp};

const MAX_CRASHES: u32 = 5;
const MAX_REMEMBERED: usize = 64;

pub(super) enum Decision {
    Run,
    /// We ran it, and the connection was lost before the broker knew.
    Known(Box<Settlement>),
    /// Sends a copy round again without running it, to write down its state.
    Requeue(Duration),
    Dead(Outcome),
}

#[derive(Default)]
pub(super) struct Triage {
    hasher: RandomState,
    session: u64,
    /// Its ack went out, but only the next delivery shows that it arrived.
    last: Option<(u64, Settlement)>,
    unsettled: VecDeque<(u64, Settlement)>,
    /// A classic queue flags all its jobs as redelivered after a broker crash.
    /// A worker that lived through a lost connection does not blame them.
    after_reconnect: bool,
}

impl Triage {
    fn fingerprint(&self, delivery: &Delivery) -> u64 {
        let Stamp { attempt, epoch, .. } = delivery.stamp();
        self.hasher.hash_one((delivery.body(), attempt, epoch))
    }

    /// Adds the crashes that this delivery shows to `stamp`.
    pub(super) fn decide(
        &mut self,
        delivery: &Delivery,
        stamp: &mut Stamp,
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
            return match stamp.remaining {
                None if counted == 0 => run_or_park(stamp),
                wait => Decision::Requeue(wait.unwrap_or_default()),
            };
        }

        let fingerprint = self.fingerprint(delivery);
        let known = self.unsettled.iter().position(|(known, _)| *known == fingerprint);
        if let Some((_, settlement)) = known.and_then(|at| self.unsettled.remove(at)) {
            return Decision::Known(settlement.into());
        }
        if let Some(wait) = stamp.remaining {
            return Decision::Requeue(wait);
        }
        if counted == 0 && self.after_reconnect {
            return run_or_park(stamp);
        }
        stamp.crashes = stamp.crashes.saturating_add(counted.max(1));
        match run_or_park(stamp) {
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
fn run_or_park(stamp: &Stamp) -> Decision {
    if stamp.crashes < MAX_CRASHES {
        return Decision::Run;
    }
    let error = "five workers died or lost their connection while they held this job";
    Decision::Dead(dead(Reason::Crashed, error))
}
