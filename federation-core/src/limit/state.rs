//! Who holds a limit's permits, who waits, and what one visit changes.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Rule, level::Level, window::Window};

/// How often a process with callers visits, in seconds.
pub const LIMIT_RENEWAL: f64 = 1.0;
/// A silent process's permits come back after this long.
const LEASE: f64 = 5.0;
/// A silent process loses its turn after this long, and a state this quiet may have been out of reach.
const SILENCE: f64 = 2.5;
/// Another process's caller goes first once it has waited this much longer. Until then a permit can
/// stay in its process, which needs no poll.
const TOLERANCE: f64 = 0.25;
/// How far ahead a start may be booked.
const AHEAD: f64 = 0.2;
/// A service that refuses every call for longer than this is down.
const PATIENCE: f64 = 120.0;

/// The callers of one queue and batch that wait for a limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Waiters {
    /// `None` for callers outside a job.
    pub queue: Option<String>,
    /// Their batch.
    pub batch: Option<String>,
    /// How many there are.
    pub count: u32,
}

impl Waiters {
    #[doc(hidden)]
    pub fn one(queue: Option<&str>, batch: Option<&str>) -> Self {
        Self { queue: queue.map(Into::into), batch: batch.map(Into::into), count: 1 }
    }

    fn merge<'a>(all: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        all.fold(Vec::new(), |mut merged: Vec<Self>, next| {
            match merged.iter_mut().find(|it| (&it.queue, &it.batch) == (&next.queue, &next.batch))
            {
                Some(same) => same.count += next.count,
                None => merged.push(next.clone()),
            }
            merged
        })
    }
}

/// One process, as of its last visit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Holder {
    id: Uuid,
    seen_at: f64,
    held: u32,
    first: Option<Ask>,
    waiters: Vec<Waiters>,
}

/// A caller that waits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    /// When it began to wait.
    pub since: f64,
    /// Its estimate.
    pub units: u64,
}

/// A permit that is given back.
#[derive(Debug, Clone)]
pub struct Ended {
    /// The time that was booked for it.
    pub started_at: f64,
    /// The units that it took.
    pub units: u64,
    /// The units that it turned out to use.
    pub used: u64,
    /// What came of it.
    pub end: CallEnd,
}

/// What came of a permit.
#[derive(Debug, Clone, PartialEq)]
pub enum CallEnd {
    /// No call was made.
    Unused,
    /// The service answered.
    Succeeded,
    /// The call failed or was cut off, which says nothing about the level.
    Failed,
    /// The service refused it as one too many.
    Throttled {
        /// The seconds that it asked for.
        wait: f64,
        /// Its words.
        cause: String,
    },
}

/// What one process tells the limit.
pub struct Visit<'a> {
    /// The process.
    pub holder: Uuid,
    /// The permits that it still holds.
    pub held: u32,
    /// Those that it has given back since its last visit.
    pub ended: &'a [Ended],
    /// Its callers, the first to come first.
    pub asks: &'a [(Ask, &'a Waiters)],
    /// How long the answer will take to reach them.
    pub lead: f64,
}

/// What the limit tells a process.
pub struct Answer {
    /// When each of its first callers may start.
    pub starts: Vec<f64>,
    /// The seconds until it should visit again.
    pub next_visit: f64,
    /// Whether the state must be stored before anybody starts.
    pub has_changed: bool,
}

/// Why nobody may start.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusing {
    /// For how many more seconds.
    pub seconds: f64,
    /// Whether callers should stop waiting.
    pub is_outage: bool,
    /// The service's words.
    pub cause: String,
}

/// How much of a limit is in use.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LimitUse {
    /// The calls in flight.
    pub in_use: u32,
    /// The calls in the last period, if it limits them.
    pub calls_used: Option<u64>,
    /// The units in the last period, if it limits them.
    pub units_used: Option<u64>,
    /// The calls at once that it has found the service to take, after being throttled.
    pub level: Option<u32>,
    /// How many callers wait.
    pub waiting: u32,
    /// Whose they are.
    pub waiters: Vec<Waiters>,
    /// The service's words, if it has refused the latest call.
    pub cause: Option<String>,
    /// For how long it has refused every call.
    pub refused_seconds: Option<f64>,
}

/// All that is stored of one limit, or of one of its keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitState {
    /// The rule at the last visit.
    pub rule: Rule,
    /// The part of it that the workers' code gave.
    pub own_rule: Rule,
    holders: Vec<Holder>,
    calls: Window,
    units: Window,
    level: Option<Level>,
    held_until: f64,
    refused_since: Option<f64>,
    cause: String,
    visited_at: f64,
    /// Leases count from here, since nobody could renew one while the state was out of reach.
    steady_since: f64,
    /// When a permit was last taken or given back.
    moved_at: f64,
}

impl LimitState {
    /// Takes back a process's permits, and gives it new ones.
    pub fn visit(&mut self, rule: Rule, now: f64, visit: &Visit<'_>) -> Answer {
        if now - self.visited_at > SILENCE {
            self.steady_since = now;
        }
        (self.rule, self.visited_at) = (rule, now);
        let last = self.holders.iter().find(|it| it.id == visit.holder).cloned();
        let steady_since = self.steady_since;
        self.holders
            .retain(|it| it.id != visit.holder && now - it.seen_at.max(steady_since) < LEASE);
        let in_use = visit.held + self.holders.iter().map(|it| it.held).sum::<u32>();
        let demand =
            in_use + (visit.asks.len() + visit.ended.len()) as u32 + self.usage(now).waiting;
        for ended in visit.ended {
            self.end(now, ended, in_use, visit.ended.len() as u32, demand);
        }

        let (mut starts, mut next_visit) = (Vec::new(), LIMIT_RENEWAL);
        for (ask, _) in visit.asks {
            match self.book(now, visit.lead, *ask, in_use + starts.len() as u32) {
                Ok(start) => starts.push(start),
                Err(wait) => {
                    next_visit = wait.clamp(0.005, LIMIT_RENEWAL / 2.0);
                    break;
                }
            }
        }
        let (held, rest) = (visit.held + starts.len() as u32, &visit.asks[starts.len()..]);
        let first = rest.first().map(|(ask, _)| *ask);
        let has_moved = !starts.is_empty() || !visit.ended.is_empty();
        let is_known = last.map_or(held == 0 && first.is_none(), |it| {
            (it.held, it.first.is_some()) == (held, first.is_some())
                && now - it.seen_at < 0.9 * LIMIT_RENEWAL
        });
        if has_moved {
            self.moved_at = now;
        }
        if held > 0 || first.is_some() {
            let waiters = Waiters::merge(rest.iter().map(|(_, who)| *who));
            self.holders.push(Holder { id: visit.holder, seen_at: now, held, first, waiters });
        }
        Answer { starts, next_visit, has_changed: has_moved || !is_known }
    }

    /// Gives the caller's time to start, or else how long it should wait before it asks again.
    fn book(&mut self, now: f64, lead: f64, ask: Ask, in_use: u32) -> Result<f64, f64> {
        let others =
            self.holders.iter().filter(|it| now - it.seen_at < SILENCE).filter_map(|it| it.first);
        // What each earlier process needs for one call is left for it. So one that has died blocks little.
        let ahead: Vec<_> = others.clone().filter(|it| it.since + TOLERANCE < ask.since).collect();
        let most = self
            .rule
            .concurrency
            .map(Into::into)
            .into_iter()
            .chain(self.level.map(Level::calls))
            .min();
        if most.is_some_and(|most| in_use + ahead.len() as u32 >= most) {
            // Only the first in line polls often, and less so while the calls are long.
            let place = others.filter(|it| it.since < ask.since).count();
            return Err(((now - self.moved_at) / 20.0).max(0.01) * (1 + 2 * place) as f64);
        }
        let from = now + self.rule.slack().map_or(0.0, |_| lead);
        let earliest = |calls: u64, units: u64| {
            let by_calls = self.rule.calls.map(|rate| self.calls.earliest(rate, from, 1, calls));
            // A call with no estimate may still report units, so it too waits while none are left.
            let by_units = self
                .rule
                .units
                .map(|rate| self.units.earliest(rate, from, ask.units.max(1), units));
            by_calls
                .into_iter()
                .chain(by_units)
                .chain(self.level.map(|it| it.next_at))
                .fold(from.max(self.held_until), f64::max)
        };
        let in_turn = earliest(
            ahead.len() as u64,
            ahead.iter().fold(0, |sum, it| it.units.saturating_add(sum)),
        );
        if in_turn > from + AHEAD {
            return Err(in_turn - from - AHEAD / 2.0);
        }
        let start = earliest(0, 0);
        self.rule.calls.into_iter().for_each(|rate| self.calls.take(rate, start, 1));
        self.rule.units.into_iter().for_each(|rate| self.units.take(rate, start, ask.units));
        self.level.iter_mut().for_each(|level| level.start(start));
        Ok(start)
    }

    fn end(&mut self, now: f64, ended: &Ended, in_use: u32, given_back: u32, demand: u32) {
        let Ended { started_at, units, used, ref end } = *ended;
        match self.rule.units {
            Some(rate) if used > units => self.units.take(rate, now, used - units),
            Some(rate) => self.units.refund(rate, started_at, units - used),
            None => {}
        }
        match end {
            CallEnd::Unused => {
                self.rule.calls.into_iter().for_each(|rate| self.calls.refund(rate, started_at, 1))
            }
            CallEnd::Failed => {}
            CallEnd::Succeeded => {
                self.refused_since = None;
                self.level.iter_mut().for_each(|level| level.succeeded(now, started_at, demand));
            }
            CallEnd::Throttled { wait, cause } => {
                let since = self
                    .refused_since
                    .filter(|_| now < self.held_until + 2.0 * PATIENCE)
                    .unwrap_or(now);
                // With no call left in flight, only time can help.
                let pause = if in_use == 0 {
                    ((now - since) / 8.0).clamp(0.1, 30.0).max(*wait)
                } else {
                    *wait
                };
                self.level =
                    Some(Level::refused(self.level, now, pause, in_use + given_back, in_use));
                self.refused_since = Some(since);
                self.hold(now, pause, cause);
            }
        }
    }

    /// Lets nobody start for `seconds`.
    pub fn hold(&mut self, now: f64, seconds: f64, cause: &str) {
        self.held_until = self.held_until.max(now + seconds);
        cause.clone_into(&mut self.cause);
    }

    /// Why nobody may start now, if that is so.
    pub fn refusing(&self, now: f64) -> Option<Refusing> {
        let is_outage = self.held_until - self.refused_since.unwrap_or(now) > PATIENCE;
        (self.held_until > now).then(|| Refusing {
            seconds: self.held_until - now,
            is_outage,
            cause: self.cause.clone(),
        })
    }

    /// For how many seconds it is worth keeping.
    pub fn lifetime(&self, now: f64) -> f64 {
        let periods = self.rule.calls.into_iter().chain(self.rule.units).map(|rate| rate.seconds);
        periods.fold(self.held_until - now, f64::max).max(0.0) + 600.0
    }

    /// What is in use, and who waits.
    pub fn usage(&self, now: f64) -> LimitUse {
        let live = |within| self.holders.iter().filter(move |it| now - it.seen_at < within);
        let waiters = Waiters::merge(live(SILENCE).flat_map(|it| &it.waiters));
        let refused_since = self.refused_since.filter(|_| now < self.held_until + PATIENCE);
        LimitUse {
            in_use: live(LEASE).map(|it| it.held).sum(),
            calls_used: self.rule.calls.map(|rate| self.calls.used(rate, now)),
            units_used: self.rule.units.map(|rate| self.units.used(rate, now)),
            level: self.level.map(Level::calls),
            waiting: waiters.iter().map(|it| it.count).sum(),
            waiters,
            cause: (refused_since.is_some() || self.held_until > now).then(|| self.cause.clone()),
            refused_seconds: refused_since.map(|since| now - since),
        }
    }
}
