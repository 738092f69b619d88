//! A queue's hold after a handler has found a dependency down. Its slots share one
//! hold, and one of them at a time probes.

use std::time::Duration;

use federation_core::{Outcome, internal::Backoff};
use tokio::{sync::watch, time::Instant};

const PROBE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);
/// A probe that takes longer no longer keeps other slots from probing. Otherwise
/// one long job would idle them all, with the dependency back.
const PROBE_TURN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Holds(watch::Sender<Option<Hold>>);

#[derive(Clone, Copy)]
pub(super) struct Hold {
    /// Probes in a row that found the dependency down.
    failures: u32,
    /// When the last of them ended. A run that began earlier says nothing new.
    since: Instant,
    pub next_probe: Instant,
    /// The one slot that may take a job.
    pub prober: Option<usize>,
}

impl Holds {
    pub(super) fn watch(&self) -> watch::Receiver<Option<Hold>> {
        self.0.subscribe()
    }

    /// Makes `slot` the prober, if a probe is due.
    pub(super) fn offer_to_probe(&self, slot: usize) {
        self.0.send_if_modified(|hold| {
            let due = hold.as_mut().filter(|hold| hold.next_probe <= Instant::now());
            due.map(|hold| {
                (hold.prober, hold.next_probe) = (Some(slot), Instant::now() + PROBE_TURN)
            })
            .is_some()
        });
    }

    /// Updates the hold from the outcome of a run that `began` then. Returns any new wait.
    pub(super) fn record(&self, outcome: &Outcome, began: Instant) -> Option<Duration> {
        let mut started = None;
        self.0.send_if_modified(|hold| {
            let began_after_hold = hold.is_none_or(|hold| hold.since <= began);
            let Outcome::Unavailable { hold: asked, .. } = outcome else {
                return began_after_hold && hold.take().is_some();
            };
            let (now, asked) = (Instant::now(), (*asked).min(LONGEST_HOLD));
            match hold {
                Some(_) if !began_after_hold && asked.is_zero() => return false,
                // The hold that a handler asks for applies even during a probe.
                Some(hold) if !began_after_hold => {
                    (hold.next_probe, hold.prober) = (hold.next_probe.max(now + asked), None)
                }
                _ => {
                    let failures = hold.map_or(0, |hold| hold.failures).saturating_add(1);
                    let wait = *started.insert(PROBE_BACKOFF.after(failures).max(asked));
                    *hold =
                        Some(Hold { failures, since: now, next_probe: now + wait, prober: None });
                }
            }
            true
        });
        started
    }
}
