//! Ctrl-C for commands that change a dead-letter queue. The first signal ends
//! the pass in good order, and a second one abandons it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail};
use federation_sdk::{DeadLetters, Error, StopSignals, internal::stop_pass_on};
use tokio::sync::Notify;

#[derive(Default)]
pub struct Interrupt {
    signal: Notify,
    /// Set once the pass has seen the signal, which it does only with work left.
    is_seen: AtomicBool,
}

impl Interrupt {
    /// Makes `pass` end at the first signal that [`run`](Self::run) gets.
    pub fn attach<'a>(&'a self, pass: DeadLetters<'a>) -> DeadLetters<'a> {
        stop_pass_on(pass, async {
            self.signal.notified().await;
            self.is_seen.store(true, Relaxed);
        })
    }

    /// Runs the attached pass. `on_signal` is called at the first signal.
    pub async fn run<T>(
        &self,
        pass: impl Future<Output = Result<T, Error>>,
        on_signal: impl FnOnce(),
    ) -> Result<T> {
        let mut signals = StopSignals::listen()?;
        let second_signal = async {
            signals.next().await;
            self.signal.notify_one();
            on_signal();
            signals.next().await;
        };
        tokio::select! {
            result = pass => Ok(result?),
            () = second_signal => {
                bail!("interrupted twice, so the last jobs that it took may be in the DLQ again")
            }
        }
    }

    /// Whether a signal ended the pass before it had covered every job.
    pub fn cut_short(&self) -> bool {
        self.is_seen.load(Relaxed)
    }
}
