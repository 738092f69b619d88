//! Finds how many calls at once a service takes, from the calls that it refuses.
//!
//! A refusal lowers the level to the calls that are still in flight. It then returns quickly to a
//! little under what it was, stays there for a while, and grows ever faster, as TCP's CUBIC does.

use serde::{Deserialize, Serialize};

/// The share of the level that was refused which counts as safe.
const SAFE: f64 = 0.85;
/// One burst of refusals leaves at least this share of what counted as safe.
const LEAST_KEPT: f64 = 0.7;
/// Starts are a little further apart than the level alone would make them.
const PACE: f64 = 1.07;
/// How many calls may start together.
const BURST: f64 = 1.5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Level {
    calls: f64,
    /// Where the quick return ends.
    safe: f64,
    /// What that was before these refusals.
    was_safe: f64,
    refused_at: f64,
    /// How long the last refusal stopped everybody.
    pause: f64,
    /// Whether a call that started since then has succeeded.
    is_recovering: bool,
    /// About how long a call takes, and when an even pace allows the next.
    call_time: f64,
    pub next_at: f64,
}

impl Level {
    pub(super) fn calls(self) -> u32 {
        self.calls as u32
    }

    /// The level after a refusal. `before` calls were in flight, and `left` still are.
    pub(super) fn refused(
        level: Option<Self>,
        now: f64,
        pause: f64,
        before: u32,
        left: u32,
    ) -> Self {
        let mut it =
            level.unwrap_or(Self { calls: before.into(), is_recovering: true, ..Self::default() });
        let old = it.calls.min(before.into());
        // The refusals of one burst count as one.
        if it.is_recovering {
            (it.was_safe, it.safe) = (it.safe, (SAFE * old).max(LEAST_KEPT * it.safe));
        }
        it.calls = old.min(left.into()).max(1.0);
        // A service that refuses even the only call counts over a period, which says little about the level.
        let least = if left == 0 { SAFE * it.was_safe } else { it.calls.min(old - 1.0) };
        Self {
            safe: it.safe.max(least).max(1.0),
            refused_at: now,
            pause,
            is_recovering: false,
            ..it
        }
    }

    /// Spreads the starts out, since a burst of them would be refused by a service that counts them.
    pub(super) fn start(&mut self, at: f64) {
        let gap = PACE * self.call_time / self.calls;
        self.next_at = self.next_at.max(at - BURST * gap) + gap;
    }

    /// `demand` is how many calls run or wait. A level far above that would be untested.
    pub(super) fn succeeded(&mut self, now: f64, started_at: f64, demand: u32) {
        self.call_time += (now - started_at - self.call_time) / 16.0;
        if started_at < self.refused_at {
            return;
        }
        self.is_recovering = true;
        // The more a refusal costs, the longer until the next is risked.
        let calm = (8.0 * (now - started_at)).max(3.0).max((22.0 * self.pause).min(60.0));
        let target = self.safe
            * (1.0 + (1.0 / SAFE - 1.0) * ((now - self.refused_at - self.pause) / calm).powi(3));
        self.calls = self.calls.max(target.min(self.calls + 1.0).min(2.0 * f64::from(demand)));
    }
}
