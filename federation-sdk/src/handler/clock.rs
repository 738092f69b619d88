//! Times a run against its timeout.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A run's time against its timeout. It stands still while the SDK makes the
/// handler wait, so that a full queue or an outage spends no attempt.
#[derive(Debug)]
pub(crate) struct Clock(Mutex<State>);

#[derive(Debug)]
struct State {
    before_pause: Duration,
    since: Instant,
    pauses: usize,
}

impl State {
    fn elapsed(&self) -> Duration {
        self.before_pause + if self.pauses == 0 { self.since.elapsed() } else { Duration::ZERO }
    }
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Mutex::new(State { before_pause: Duration::ZERO, since: Instant::now(), pauses: 0 }))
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

    fn elapsed(&self) -> Duration {
        self.0.lock().elapsed()
    }

    pub(crate) fn pause(&self) -> Pause<'_> {
        let mut state = self.0.lock();
        state.before_pause = state.elapsed();
        state.pauses += 1;
        Pause(self)
    }
}

pub(crate) struct Pause<'a>(&'a Clock);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.pauses -= 1;
        state.since = Instant::now();
    }
}
