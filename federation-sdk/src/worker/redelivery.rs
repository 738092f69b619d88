//! Reads a delivery's history. It counts crashes, and recognises a job that a slot
//! of this worker has run, or still runs, after the broker took it back.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    pin::pin,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::{
    isolation::{self, MAX_CRASHES},
    settlement::Settlement,
};
use crate::amqp::{ChannelStatus, Delivery, DeliveryState};

/// How many unconfirmed settlements are kept, beyond one for each slot.
const MAX_REMEMBERED: usize = 64;
/// How often a slot that waits for another's run checks that it still has its delivery.
const POLL: Duration = Duration::from_secs(1);

pub(super) enum Decision {
    Run,
    /// Publish a copy without running the job, so that the copy's headers store its state.
    Requeue(Duration),
}

/// The latest deliveries of one queue's slots.
pub(super) struct RecentDeliveries {
    hasher: RandomState,
    records: Mutex<Records>,
    ended: Notify,
}

struct Records {
    /// One for each slot. Only the slot's next delivery shows that the ack arrived.
    latest: Vec<Option<Record>>,
    /// Those whose channel was lost, perhaps with the ack.
    unconfirmed: VecDeque<Record>,
}

struct Record {
    fingerprint: u64,
    channel: ChannelStatus,
    /// `None` while the slot is still at work on it.
    settlement: Option<Settlement>,
    /// Whether another slot has been given the job meanwhile. From RabbitMQ 4.3 on, the broker
    /// takes a job back without closing its channel.
    is_taken_back: bool,
}

impl Record {
    fn may_have_lost_its_ack(&self) -> bool {
        self.settlement.is_some() && (self.is_taken_back || !self.channel.is_open())
    }
}

impl RecentDeliveries {
    pub(super) fn new(slots: usize) -> Self {
        let records =
            Records { latest: (0..slots).map(|_| None).collect(), unconfirmed: <_>::default() };
        Self { hasher: <_>::default(), records: records.into(), ended: Notify::new() }
    }

    /// Notes that `slot` has this delivery. If the job has been run here, returns how
    /// to settle it. If another slot is running it, waits for that.
    pub(super) async fn begin(
        &self,
        slot: usize,
        delivery: &Delivery,
        state: &DeliveryState,
    ) -> Option<Settlement> {
        let fingerprint = self.hasher.hash_one((delivery.body(), state.attempt, state.epoch));
        self.records.lock().retire(slot);
        let known = match delivery.redelivered() {
            true => Box::pin(self.await_settlement(fingerprint, delivery)).await,
            false => None,
        };
        let record = Record {
            fingerprint,
            channel: delivery.channel_status(),
            settlement: None,
            is_taken_back: false,
        };
        self.records.lock().latest[slot] = Some(record);
        known
    }

    pub(super) fn end(&self, slot: usize, settlement: Settlement) {
        if let Some(record) = &mut self.records.lock().latest[slot] {
            record.settlement = Some(settlement);
        }
        self.ended.notify_waiters();
    }

    async fn await_settlement(&self, fingerprint: u64, delivery: &Delivery) -> Option<Settlement> {
        loop {
            let ended = pin!(self.ended.notified());
            {
                let mut records = self.records.lock();
                let settlement = records.take_unconfirmed(fingerprint);
                if settlement.is_some() || !records.take_back(fingerprint) || !delivery.is_held() {
                    return settlement;
                }
            }
            let _ = timeout(POLL, ended).await;
        }
    }
}

impl Records {
    /// Forgets the slot's latest delivery, unless its ack may have been lost.
    fn retire(&mut self, slot: usize) {
        let record = self.latest[slot].take();
        self.unconfirmed.extend(record.filter(Record::may_have_lost_its_ack));
        if self.unconfirmed.len() > MAX_REMEMBERED + self.latest.len() {
            self.unconfirmed.pop_front();
        }
    }

    /// Whether a slot is running the job.
    fn take_back(&mut self, fingerprint: u64) -> bool {
        let mut records = self.latest.iter_mut().flatten();
        let running = records.find(|it| it.fingerprint == fingerprint && it.settlement.is_none());
        running.map(|record| record.is_taken_back = true).is_some()
    }

    fn take_unconfirmed(&mut self, fingerprint: u64) -> Option<Settlement> {
        for slot in 0..self.latest.len() {
            if self.latest[slot].as_ref().is_some_and(Record::may_have_lost_its_ack) {
                self.retire(slot);
            }
        }
        let at = self.unconfirmed.iter().position(|it| it.fingerprint == fingerprint)?;
        self.unconfirmed.remove(at)?.settlement
    }
}

/// Counts crashes for one slot.
#[derive(Default)]
pub(super) struct CrashCounter {
    session: u64,
    /// A classic queue flags all its jobs as redelivered after a broker crash.
    /// A worker that lived through a lost connection does not blame them.
    after_reconnect: bool,
}

impl CrashCounter {
    /// Adds the crashes that this delivery shows to `state`. `session` counts the slot's channels.
    pub(super) fn decide(
        &mut self,
        delivery: &Delivery,
        state: &mut DeliveryState,
        session: u64,
    ) -> Decision {
        if std::mem::replace(&mut self.session, session) != session {
            self.after_reconnect = session > 1;
        }
        let counted = delivery.delivery_count();
        self.after_reconnect &= delivery.redelivered();
        if let Some(wait) = state.remaining {
            return Decision::Requeue(wait);
        } else if !delivery.redelivered() {
            // A count on a first delivery is another client's. Left on the
            // message, it would later pass for the broker's.
            return if counted == 0 { Decision::Run } else { Decision::Requeue(Duration::ZERO) };
        } else if counted == 0 && self.after_reconnect {
            return Decision::Run;
        }
        // As a quorum queue closes a dead process's channels, it delivers the job to that
        // process's idle slots, and counts each. So its count is exact only among workers of
        // one slot. It is then at most 2, because a copy with no count is made at that point.
        let is_exact = isolation::of_this_process().slots() == 1 && (1..=2).contains(&counted);
        state.crashes = state.crashes.saturating_add(if is_exact { counted } else { 1 });
        // Unless the broker can count the next crash, ours must be stored before the run.
        match is_exact && counted == 1 && state.crashes < MAX_CRASHES {
            true => Decision::Run,
            false => Decision::Requeue(Duration::ZERO),
        }
    }
}
