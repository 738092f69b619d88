use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::runtime::lock;

/// A run's time against its timeout. It stands still while the SDK makes the
/// handler wait, so that a full queue or an outage spends no attempt.
#[derive(Debug)]
pub(crate) struct Clock(Mutex<State>);

#[derive(Debug)]
struct State {
    banked: Duration,
    since: Instant,
    pauses: usize,
}

impl State {
    fn elapsed(&self) -> Duration {
        self.banked + if self.pauses == 0 { self.since.elapsed() } else { Duration::ZERO }
    }
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Mutex::new(State { banked: Duration::ZERO, since: Instant::now(), pauses: 0 }))
    }

    pub(crate) fn elapsed(&self) -> Duration {
        lock(&self.0).elapsed()
    }

    pub(crate) fn pause(&self) -> Pause<'_> {
        let mut state = lock(&self.0);
        state.banked = state.elapsed();
        state.pauses += 1;
        Pause(self)
    }
}

pub(crate) struct Pause<'a>(&'a Clock);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.pauses -= 1;
        state.since = Instant::now();
    }
}
