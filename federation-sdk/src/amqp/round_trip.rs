//! Tells a slow network from a slow queue.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long the broker waits for a quorum queue's counts.
const BROKER_WAIT: Duration = Duration::from_millis(250);

/// The quickest request on a connection so far.
#[derive(Default)]
pub(super) struct RoundTrip(Mutex<Option<Duration>>);

impl RoundTrip {
    pub(super) async fn measure<T>(&self, request: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let reply = request.await;
        let mut quickest = self.0.lock();
        *quickest = quickest.iter().copied().chain([began.elapsed()]).min();
        reply
    }

    /// Whether an answer came so late that the broker may have given up on the queue.
    pub(super) fn is_late(&self, took: Duration) -> bool {
        took >= BROKER_WAIT.max(self.0.lock().unwrap_or_default() + BROKER_WAIT / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_network_is_not_taken_for_a_slow_queue() {
        for (network, took, is_late) in
            [(1, 249, false), (1, 251, true), (90, 251, true), (300, 320, false), (300, 550, true)]
        {
            let round_trip = RoundTrip(Some(Duration::from_millis(network)).into());
            assert_eq!(
                round_trip.is_late(Duration::from_millis(took)),
                is_late,
                "{network} {took}"
            );
        }
    }
}
