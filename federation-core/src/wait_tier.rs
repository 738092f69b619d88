//! Picks the wait queue that a delayed job passes through.

use std::time::Duration;

/// One of a domain's wait queues. A message leaves such a queue only from its
/// head, so waits of very different lengths must not share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tier {
    suffix: &'static str,
    /// The longest wait that this tier's queue can serve.
    pub ttl_ms: u64,
}

impl Tier {
    const LONGEST: Self = Self { suffix: "6h", ttl_ms: 21_600_000 };

    /// Every tier, shortest first.
    pub const ALL: [Self; 7] = [
        Self { suffix: "1s", ttl_ms: 1_000 },
        Self { suffix: "5s", ttl_ms: 5_000 },
        Self { suffix: "30s", ttl_ms: 30_000 },
        Self { suffix: "2m", ttl_ms: 120_000 },
        Self { suffix: "10m", ttl_ms: 600_000 },
        Self { suffix: "1h", ttl_ms: 3_600_000 },
        Self::LONGEST,
    ];

    /// This tier's queue in `domain`.
    pub fn queue(self, domain: &impl std::fmt::Display) -> String {
        format!("{domain}.wait.{}", self.suffix)
    }
}

/// One pass through a wait queue. A wait beyond the longest tier takes several.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hop {
    /// The smallest tier that covers this pass.
    pub tier: Tier,
    /// The message's `expiration`.
    pub expiration_ms: u64,
    /// What is left to wait after this pass.
    pub remaining_ms: u64,
}

impl Hop {
    /// The first pass of `wait`, rounded up so that a job is never early.
    pub fn first_of(wait: Duration) -> Self {
        let total = wait.as_nanos().div_ceil(1_000_000).clamp(1, i64::MAX as u128) as u64;
        let tier = Tier::ALL.into_iter().find(|tier| total <= tier.ttl_ms).unwrap_or(Tier::LONGEST);
        let expiration_ms = total.min(tier.ttl_ms);
        Self { tier, expiration_ms, remaining_ms: total - expiration_ms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_hop_takes_the_smallest_tier_and_is_never_early(base in 0u64..1000, scale in 0u32..10) {
            let micros = base * 10u64.pow(scale);
            let hop = Hop::first_of(Duration::from_micros(micros));
            prop_assert_eq!(hop.expiration_ms + hop.remaining_ms, micros.div_ceil(1000).max(1));
            let smallest = Tier::ALL.into_iter().find(|tier| tier.ttl_ms >= hop.expiration_ms);
            prop_assert_eq!(smallest, Some(hop.tier));
        }
    }
}
