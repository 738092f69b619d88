//! Times a run against its timeout.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A run's time against its timeout. It stands still while the SDK makes the handler wait, so that
/// a full queue or an outage spends no attempt. While any step's call is in flight it runs, so that
/// calls which wait for each other still time out.
#[derive(Debug)]
pub(crate) struct Clock(Mutex<State>);

#[derive(Debug)]
struct State {
    before: Duration,
    since: Instant,
    pauses: isize,
    calls: isize,
}

impl State {
    fn elapsed(&self) -> Duration {
        self.before
            + if self.pauses == 0 || self.calls > 0 { self.since.elapsed() } else { Duration::ZERO }
    }
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Mutex::new(State {
            before: Duration::ZERO,
            since: Instant::now(),
            pauses: 0,
            calls: 0,
        }))
    }

    /// Waits for `work`. `None` if this clock reaches `limit` first.
    pub(super) async fn timeout<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(work);
        while let Some(left) = limit.checked_sub(self.elapsed()) {
            if let Ok(value) =
                tokio::time::timeout(left.max(Duration::from_millis(10)), &mut work).await
            {
                return Some(value);
            }
        }
        None
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.0.lock().elapsed()
    }

    pub(crate) fn pause(&self) -> Shift<'_> {
        self.shift(1, 0)
    }

    pub(super) fn call(&self) -> Shift<'_> {
        self.shift(0, 1)
    }

    /// A pause inside a call, which then does not count as in flight.
    pub(super) fn pause_call(&self) -> Shift<'_> {
        self.shift(1, -1)
    }

    fn shift(&self, pauses: isize, calls: isize) -> Shift<'_> {
        self.add(pauses, calls);
        Shift { clock: self, pauses, calls }
    }

    fn add(&self, pauses: isize, calls: isize) {
        let mut state = self.0.lock();
        *state = State {
            before: state.elapsed(),
            since: Instant::now(),
            pauses: state.pauses + pauses,
            calls: state.calls + calls,
        };
    }
}

/// Dropping it undoes it.
pub(crate) struct Shift<'a> {
    clock: &'a Clock,
    pauses: isize,
    calls: isize,
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        self.clock.add(-self.pauses, -self.calls);
    }
}
