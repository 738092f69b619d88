use std::{panic::AssertUnwindSafe, sync::Arc};

use crate::Event;

/// Where a worker's events go.
#[derive(Clone)]
pub(super) struct Observer(pub Arc<dyn Fn(&Event) + Send + Sync>);

impl Observer {
    pub(super) fn emit(&self, event: Event) {
        // A faulty observer must not cost the job in hand. The panic hook reports it.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| (self.0)(&event)));
    }
}
