//! How long to wait before trying again. A job's retry delay comes from here.

use std::time::Duration;

/// Waits that double from `first` to `longest`, each jittered by a quarter so
/// that a fleet which failed together does not come back together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// The backoff for a lost broker, a missing route or a database outage.
    pub const RECOVERY: Self = Self::new(Duration::from_secs(1), Duration::from_secs(30));

    /// Makes a backoff. If `longest` is less than `first`, every wait is `first`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        let longest = if longest.as_nanos() < first.as_nanos() { first } else { longest };
        Self { first, longest }
    }

    /// The wait after `failures` failures in a row, counted from 1.
    pub fn after(&self, failures: u32) -> Duration {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let jittered = (doubled.min(self.longest) / 1000).saturating_mul(fastrand::u32(750..=1250));
        jittered.clamp(self.first, self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn waits_double_with_jitter() {
        let backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(600));
        let waits: Vec<_> = (0..100).map(|_| backoff.after(4).as_millis()).collect();
        assert!(waits.iter().all(|ms| (30_000..=50_000).contains(ms)), "{waits:?}");
        assert!(waits.iter().any(|ms| *ms != waits[0]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_wait_stays_within_its_bounds(first: u64, longest: u64, failures: u32) {
            let (first, longest) = (Duration::from_secs(first), Duration::from_secs(longest));
            let wait = Backoff::new(first, longest).after(failures);
            prop_assert!(first <= wait && wait <= longest.max(first));
        }
    }
}
