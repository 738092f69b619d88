//! Delivers a worker's events to the log, the metrics and the application.

use std::{panic::AssertUnwindSafe, sync::Arc};

use super::Event;

pub(crate) type Callback = Arc<dyn Fn(&Event) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Observer(Arc<[Callback]>);

impl Observer {
    pub(crate) fn new(callbacks: Vec<Callback>) -> Self {
        Self(callbacks.into())
    }

    /// An observer that calls `first` before its own callbacks.
    #[cfg(feature = "prometheus")]
    pub(crate) fn after(&self, first: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self::new([Arc::new(first) as _].into_iter().chain(self.0.iter().cloned()).collect())
    }

    pub(crate) fn emit(&self, event: Event) {
        for callback in self.0.iter() {
            // A faulty observer must not cost the job in hand. The panic hook reports it.
            let _ = std::panic::catch_unwind(AssertUnwindSafe(|| callback(&event)));
        }
    }
}
