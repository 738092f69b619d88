use std::sync::LazyLock;

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use crate::error::Error;

static WAS_RECEIVED: LazyLock<watch::Sender<bool>> = LazyLock::new(watch::Sender::default);

/// Resolves once any [`StopSignals`] of this process has yielded a signal.
pub(super) async fn received() {
    // The sender is static, so waiting cannot fail.
    let _ = WAS_RECEIVED.subscribe().wait_for(|was_received| *was_received).await;
}

/// SIGTERM and SIGINT, for an application that has more to stop than a worker.
#[derive(Debug)]
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// Starts listening. After this call, neither signal ends the process by itself.
    pub fn listen() -> Result<Self, Error> {
        let _on_our_thread = crate::runtime::handle().enter();
        let listen = |kind| signal(kind).map_err(Error::system("listen for signals"));
        let terminate = listen(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: listen(SignalKind::interrupt())? })
    }

    /// Waits for either signal. Safe to use in `select!`.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        WAS_RECEIVED.send_replace(true);
    }
}
