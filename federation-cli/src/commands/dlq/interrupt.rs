//! Ctrl-C for commands that change a dead-letter queue. The first signal ends the pass
//! gracefully, and a second one abandons it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail};
use federation_sdk::StopSignals;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Interrupt {
    signal: Notify,
    /// Set when the pass notices the signal. It checks only while it has jobs left.
    is_seen: AtomicBool,
}

impl Interrupt {
    /// Resolves at the first signal that [`run`](Self::run) gets. Give it to the pass.
    pub async fn stop(&self) {
        self.signal.notified().await;
        self.is_seen.store(true, Relaxed);
    }

    /// Runs the pass. `on_signal` is called at the first signal.
    pub async fn run<T>(
        &self,
        pass: impl Future<Output = Result<T>>,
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
            result = pass => result,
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
