//! When a process holds a queue, probes it and resumes. There is no I/O here: runs and the
//! fleet's outage come in, and a gate for the slots and news for the fleet go out.

use std::time::Duration;

use federation_core::{JobId, internal::Backoff};
use tokio::time::Instant;

use super::suspects::Suspects;

/// The waits between probes of a process that has no fleet to take turns with.
const PROBE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// How long a process waits for the database, before it probes an outage by itself.
const DETACHED_WAIT: Backoff = Backoff::new(Duration::from_secs(30), Duration::from_secs(60));
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);
/// After this the next slot may probe, so that a prober that has died is replaced.
pub(super) const PROBE_TURN: Duration = Duration::from_secs(10);
/// A little more than the time between two reports, so that every other process can go first.
const HEAD_START: Duration = Duration::from_millis(1200);

/// A slot's number among all those of the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SlotId(pub u64);

/// What a hold means for the slots.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Gate {
    /// The one slot that may take a job.
    pub prober: Option<SlotId>,
    /// When a slot may offer to probe. `None` until the fleet gives this process a turn.
    pub next_probe: Option<Instant>,
}

/// What follows from a run that said `unavailable`.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Reaction {
    /// The least time until the next probe, if the run began or renewed the hold.
    pub hold: Option<Duration>,
    /// How long the job waits, if it alone is to blame.
    pub job_wait: Option<Duration>,
}

/// A run that said `unavailable`.
#[derive(Debug, Clone)]
pub(super) struct Failure {
    /// `None` if the handler did not run.
    pub job: Option<JobId>,
    pub cause: String,
    /// The least hold that the handler asked for.
    pub asked: Duration,
    pub took: Duration,
}

/// What the fleet has yet to be told.
#[derive(Debug, Clone)]
pub(super) enum News {
    Failure { failure: Failure, is_probe: bool, is_witness: bool },
    Recovery { outage: i64 },
}

/// A queue's row in `federation.outages`.
#[derive(Debug, Clone)]
pub(super) struct Outage {
    pub id: i64,
    pub witnesses: Witnesses,
    pub job: Option<JobId>,
    pub cause: String,
    pub age: Duration,
    pub failure_time: Duration,
    /// For how long a probe has been due, if one is.
    pub overdue: Option<Duration>,
    /// Whether this process had the last turn.
    pub had_last_turn: bool,
}

/// How many processes have met an outage, of those whose word counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Witnesses {
    None,
    One,
    /// Two, on different jobs. Every process holds.
    Two,
}

#[derive(Debug)]
struct Hold {
    cause: String,
    /// This process's failures in a row. It is 0 in a hold that the fleet imposed.
    failures: u32,
    /// When the last of them ended. A run that began earlier says nothing new.
    since: Instant,
    /// The end of the longest hold that a handler asked for.
    asked_until: Instant,
    /// The next probe, if this process must decide alone.
    own_probe: Instant,
    /// When the fleet gave a turn that no slot has taken yet.
    turn: Option<Instant>,
    prober: Option<SlotId>,
    /// How long a run takes to fail.
    failure_time: Duration,
    /// The fleet's outage that this hold is part of.
    outage: Option<i64>,
    /// Whether the fleet gives the turns, or will once it has the news.
    is_shared: bool,
}

impl Hold {
    fn new(cause: String, failure_time: Duration, now: Instant) -> Self {
        Self {
            cause,
            failures: 0,
            since: now,
            asked_until: now,
            own_probe: now,
            turn: None,
            prober: None,
            failure_time,
            outage: None,
            is_shared: true,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct HoldState {
    hold: Option<Hold>,
    suspects: Suspects,
    /// When the last hold ended. A run that began earlier may still fail from that outage.
    recovered_at: Option<Instant>,
    /// Its last hold was ended by another's success, and it has had none of its own since.
    /// It may be the one that is broken, so its failures do not hold the fleet.
    is_doubtful: bool,
    /// Whether the last exchange with the database succeeded.
    is_attached: bool,
    /// An outage that has a witness, and when this process first saw it.
    known_outage: Option<(i64, Instant)>,
    pub news: Option<News>,
}

impl HoldState {
    pub(super) fn gate(&self) -> Option<Gate> {
        self.hold.as_ref().map(|hold| {
            let takes_turns = self.is_attached && hold.is_shared;
            let next_probe = if takes_turns { hold.turn } else { Some(hold.own_probe) };
            Gate { prober: hold.prober, next_probe }
        })
    }

    pub(super) fn cause(&self) -> Option<&str> {
        self.hold.as_ref().map(|hold| &*hold.cause)
    }

    /// Whether only other processes' failures are behind the hold.
    pub(super) fn is_imposed(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.failures == 0)
    }

    /// How long a probe must run without failing to count as a success. Otherwise one long
    /// job would keep all slots idle, with the dependency back.
    pub(super) fn probe_patience(&self) -> Option<Duration> {
        self.hold.as_ref().map(|hold| hold.failure_time.saturating_mul(2).max(PROBE_TURN))
    }

    /// Makes `slot` the prober, if a probe is due.
    pub(super) fn offer_to_probe(&mut self, slot: SlotId, now: Instant) {
        let is_due = self.gate().and_then(|gate| gate.next_probe).is_some_and(|at| at <= now);
        if let Some(hold) = self.hold.as_mut().filter(|_| is_due) {
            (hold.prober, hold.turn, hold.own_probe) = (Some(slot), None, now + PROBE_TURN);
        }
    }

    pub(super) fn failed(&mut self, failure: Failure, began: Instant, now: Instant) -> Reaction {
        let asked = failure.asked.min(LONGEST_HOLD);
        if asked.is_zero() && self.recovered_at.is_some_and(|at| began < at) {
            return Reaction::default();
        }
        let job_wait = self.suspects.blame(failure.job, now).map(|wait| wait.max(asked));
        if job_wait.is_some() && asked.is_zero() {
            self.hold.take_if(|hold| hold.since <= began && hold.asked_until <= now);
            return Reaction { hold: None, job_wait };
        }

        let is_probe = self.hold.is_some();
        let hold =
            self.hold.get_or_insert_with(|| Hold::new(failure.cause.clone(), failure.took, now));
        hold.asked_until = hold.asked_until.max(now + asked);
        if is_probe && began < hold.since {
            hold.failure_time = hold.failure_time.min(failure.took);
            // The hold that a handler asks for applies even during a probe.
            if !asked.is_zero() {
                hold.own_probe = hold.own_probe.max(hold.asked_until);
                (hold.prober, hold.turn) = (None, None);
            }
            return Reaction { hold: None, job_wait };
        }
        hold.failures = hold.failures.saturating_add(1);
        let wait = PROBE_BACKOFF.after(hold.failures).max(hold.asked_until - now);
        (hold.cause, hold.failure_time) = (failure.cause.clone(), failure.took);
        (hold.since, hold.own_probe, hold.is_shared) = (now, now + wait, true);
        (hold.prober, hold.turn) = (None, None);
        let is_witness = !self.is_doubtful && job_wait.is_none();
        self.news = Some(News::Failure { failure, is_probe, is_witness });
        Reaction { hold: Some(wait), job_wait }
    }

    /// A run of `job` has got past the dependency.
    pub(super) fn succeeded(&mut self, job: JobId, began: Instant, now: Instant) {
        self.suspects.clear(job);
        if self.hold.as_ref().is_some_and(|hold| began < hold.since) {
            return;
        }
        self.is_doubtful = false;
        if self.hold.is_some() {
            return self.recover(now);
        }
        self.suspects.end_outage();
        if let Some((outage, _)) = self.known_outage.take_if(|(_, seen)| *seen <= began) {
            self.news = Some(News::Recovery { outage });
        }
    }

    /// The prober has found the queue empty, so there is nothing to hold back.
    pub(super) fn found_no_job(&mut self, slot: SlotId, now: Instant) {
        if self.hold.as_ref().is_some_and(|hold| hold.prober == Some(slot)) {
            self.recover(now);
        }
    }

    /// Ends the hold, here and in the fleet.
    fn recover(&mut self, now: Instant) {
        let outage = self.hold.take().and_then(|hold| hold.outage);
        self.news = outage.map(|outage| News::Recovery { outage });
        (self.recovered_at, self.known_outage) = (Some(now), None);
        self.suspects.end_outage();
    }

    /// Puts back news that could not be sent, unless it has been overtaken.
    pub(super) fn keep_news(&mut self, news: News) {
        if matches!(news, News::Failure { .. }) == self.hold.is_some() {
            self.news.get_or_insert(news);
        }
    }

    /// The fleet has filed this process's failure under `outage`.
    pub(super) fn joined(&mut self, outage: i64) {
        if let Some(hold) = &mut self.hold {
            hold.outage = Some(outage);
        }
    }

    /// Applies what the fleet knows of the queue.
    pub(super) fn observe(&mut self, outage: Option<&Outage>, now: Instant) {
        let id = outage.map(|outage| outage.id);
        if self.hold.as_ref().is_some_and(|hold| hold.outage.is_some() && hold.outage != id) {
            self.follow_recovery(now);
        } else if self.known_outage.take_if(|(known, _)| Some(*known) != id).is_some()
            && self.hold.is_none()
        {
            self.suspects.end_outage();
        }
        let Some(outage) = outage else { return };
        if matches!(self.news, Some(News::Recovery { outage: ended }) if ended == outage.id) {
            return;
        }
        if outage.witnesses != Witnesses::None {
            self.known_outage.get_or_insert((outage.id, now));
            if let Some(job) = outage.job {
                self.suspects.suspect(job, now.checked_sub(outage.age).unwrap_or(now));
            }
        }
        if outage.witnesses == Witnesses::Two {
            self.suspects.confirm_outage();
            let imposed = || Hold::new(outage.cause.clone(), outage.failure_time, now);
            let hold = self.hold.get_or_insert_with(imposed);
            (hold.outage, hold.is_shared) = (Some(outage.id), true);
        }
        if let Some(hold) = self.hold.as_mut().filter(|hold| hold.outage == id) {
            hold.failure_time = outage.failure_time;
        }
    }

    /// Another process has ended the outage.
    fn follow_recovery(&mut self, now: Instant) {
        let Some(hold) = self.hold.take() else { return };
        self.is_doubtful |= hold.failures > 0;
        (self.recovered_at, self.known_outage, self.news) = (Some(now), None, None);
        self.suspects.end_outage();
        if now < hold.asked_until {
            let own_probe = hold.asked_until;
            self.hold = Some(Hold { own_probe, outage: None, is_shared: false, ..hold });
        }
    }

    /// Whether to ask for the turn to probe. A process that has failed lets the others go
    /// first, and the last prober goes last, so that a broken one cannot take every turn.
    pub(super) fn wants_turn(&self, outage: &Outage, now: Instant) -> bool {
        let Some(hold) = self.hold.as_ref().filter(|hold| hold.outage == Some(outage.id)) else {
            return false;
        };
        let head_start = match outage.witnesses {
            _ if outage.had_last_turn => 2 * HEAD_START,
            Witnesses::Two if hold.failures > 0 => HEAD_START,
            _ => Duration::ZERO,
        };
        self.news.is_none()
            && hold.asked_until <= now
            && outage.overdue.is_some_and(|overdue| overdue >= head_start)
    }

    pub(super) fn grant_turn(&mut self, now: Instant) {
        if let Some(hold) = &mut self.hold {
            hold.turn = Some(now.max(hold.asked_until));
        }
    }

    pub(super) fn is_attached(&self) -> bool {
        self.is_attached
    }

    /// Notes whether the database answers. A short loss of it must not make every process
    /// of a holding fleet probe at once.
    pub(super) fn set_attached(&mut self, is_attached: bool, now: Instant) {
        let is_lost = std::mem::replace(&mut self.is_attached, is_attached) && !is_attached;
        if let Some(hold) = self.hold.as_mut().filter(|hold| is_lost && hold.outage.is_some()) {
            hold.own_probe = hold.own_probe.max(now + DETACHED_WAIT.after(1));
        }
    }
}

#[cfg(test)]
mod tests;
