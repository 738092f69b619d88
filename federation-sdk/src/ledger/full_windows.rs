//! Spares a fast worker most of its looks at a window that it has just found nearly full.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::BatchQueue;

/// Other processes empty the window too, so a look is trusted only briefly. Should the
/// fleet end a whole window in this time, the upkeep refills it.
const TRUSTED: Duration = Duration::from_millis(20);
/// A window with fewer jobs is always looked at, since a few processes could empty it.
const MIN_QUEUED: i64 = 100;

/// A window that was too full to refill.
#[derive(Clone, Copy)]
pub(super) struct Fullness {
    pub queued: i64,
    /// How many of those must end before a refill is due.
    pub surplus: i64,
}

/// For each window, its remaining surplus and when it was looked at.
#[derive(Default)]
pub(super) struct FullWindows(Mutex<HashMap<BatchQueue, (i64, Instant)>>);

impl FullWindows {
    /// `began` is when the look started.
    pub(super) fn note(&self, place: &BatchQueue, fullness: Fullness, began: Instant) {
        if fullness.queued >= MIN_QUEUED {
            let mut known = self.0.lock();
            known.retain(|_, (_, seen)| began - *seen < TRUSTED);
            known.insert(place.clone(), (fullness.surplus, began));
        }
    }

    /// Counts a job that has left the window, and says whether that is still too full.
    pub(super) fn stays_full(&self, place: &BatchQueue, now: Instant) -> bool {
        self.0.lock().get_mut(place).is_some_and(|(surplus, seen)| {
            *surplus -= 1;
            *surplus > 0 && now - *seen < TRUSTED
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::BatchId;

    #[test]
    fn a_look_is_trusted_briefly_for_a_large_window_until_its_surplus_has_ended() {
        let place = BatchQueue { batch: BatchId(1), queue: "a.b".parse().unwrap() };
        let spared = |queued, age| {
            let (windows, began) = (FullWindows::default(), Instant::now());
            windows.note(&place, Fullness { queued, surplus: 3 }, began);
            [(); 3].map(|()| windows.stays_full(&place, began + age))
        };
        assert_eq!(spared(MIN_QUEUED, Duration::ZERO), [true, true, false]);
        assert_eq!(spared(MIN_QUEUED - 1, Duration::ZERO), [false; 3]);
        assert_eq!(spared(MIN_QUEUED, TRUSTED), [false; 3]);
    }
}
