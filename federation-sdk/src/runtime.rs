//! The SDK's own thread. Heartbeats, acks and reconnects run here, so a
//! handler that blocks the application's threads cannot starve them.

use std::sync::LazyLock;

use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinHandle,
};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        // They only look up host names.
        .max_blocking_threads(4)
        .thread_name("federation")
        .enable_all()
        .build()
        .expect("the operating system refused a thread")
});

pub(crate) fn handle() -> &'static Handle {
    RUNTIME.handle()
}

/// A task on the SDK's thread that ends when this is dropped.
pub(crate) struct Task<T>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(handle().spawn(work))
    }

    pub(crate) async fn join(mut self) -> T {
        // Only dropping cancels the task, so an error is a panic.
        (&mut self.0).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Locks past a panic: what the SDK keeps behind a mutex is whole after every step.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
