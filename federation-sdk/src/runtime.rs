//! The SDK's own thread. Heartbeats, acks and reconnects run here, so a
//! handler that blocks the application's threads cannot starve them.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        // The blocking threads only look up host names.
        .max_blocking_threads(4)
        .thread_name("federation")
        .enable_all()
        .build()
        .expect("the operating system refused a thread")
});

pub(crate) fn handle() -> &'static Handle {
    RUNTIME.handle()
}

/// Starts a task on the SDK's thread. It ends when the handle is dropped.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(handle().spawn(work))
}

/// Runs `work` on the SDK's thread, and waits for it.
pub(crate) async fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    // Only dropping the handle cancels the task, so an error is a panic.
    spawn(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
