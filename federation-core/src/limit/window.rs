//! Keeps one rate. What fits every sliding window also fits a token bucket and a fixed window.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Rate;

/// A longer period is a quota, which may be used at once.
const LONGEST_PACED: f64 = 60.0;
/// The share of a paced period that may be used at once.
const BURST: f64 = 0.05;
/// The log has at most about this many entries.
const ENTRIES: f64 = 200.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Window {
    /// When an even pace allows the next call.
    next_at: f64,
    /// What was taken, and when. Close entries are merged into the later one.
    log: VecDeque<(f64, u64)>,
}

fn span(rate: Rate) -> f64 {
    rate.seconds + rate.margin()
}

/// The time that `amount` takes at an even pace. Services often enforce a minute's limit by the second.
fn paced(rate: Rate, amount: u64) -> f64 {
    if rate.seconds > LONGEST_PACED {
        0.0
    } else {
        span(rate) * amount as f64 / rate.count.get() as f64
    }
}

impl Window {
    pub(super) fn used(&self, rate: Rate, now: f64) -> u64 {
        let recent = self.log.iter().filter(|(at, _)| at + span(rate) > now);
        recent.fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
    }

    /// The first time from `from` on at which `amount` fits, if `ahead` is taken before it.
    pub(super) fn earliest(&self, rate: Rate, from: f64, amount: u64, ahead: u64) -> f64 {
        let mut room = rate.count.get().saturating_sub(amount.saturating_add(ahead));
        let in_the_way = self
            .log
            .iter()
            .rev()
            .find(|(_, taken)| room.checked_sub(*taken).map(|left| room = left).is_none());
        let free_at = in_the_way.map_or(from, |(at, _)| at + span(rate));
        from.max(free_at).max(self.next_at + paced(rate, ahead)).max(self.latest())
    }

    fn latest(&self) -> f64 {
        self.log.back().map_or(0.0, |(at, _)| *at)
    }

    pub(super) fn take(&mut self, rate: Rate, at: f64, amount: u64) {
        let at = at.max(self.latest());
        self.next_at =
            self.next_at.max(at - BURST * span(rate)) + paced(rate, amount).min(span(rate));
        self.log.retain(|(taken_at, _)| taken_at + span(rate) > at);
        let entry = |at: f64| (at * ENTRIES / span(rate)).floor();
        match self.log.back_mut() {
            Some(last) if entry(last.0) == entry(at) => *last = (at, last.1.saturating_add(amount)),
            _ => self.log.push_back((at, amount)),
        }
    }

    /// Gives back part of what was taken at `taken_at`.
    pub(super) fn refund(&mut self, rate: Rate, taken_at: f64, amount: u64) {
        // A time may come back from JSON with its last bit changed.
        let entry = self.log.iter_mut().find(|(at, _)| *at > taken_at - 1e-6);
        if let Some((_, taken)) = entry.filter(|(at, _)| *at <= taken_at + span(rate) / ENTRIES) {
            *taken = taken.saturating_sub(amount);
            self.next_at -= paced(rate, amount);
        }
    }
}
