//! Delivers a worker's events to the log, the metrics and the application.

use std::{panic::AssertUnwindSafe, sync::Arc};

use federation_core::QueueName;

use super::WorkerHandle;
use crate::{config::Config, error::Error, observe::Event};

pub(super) type Callback = Box<dyn Fn(&Event) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Observer(Arc<[Callback]>);

impl Observer {
    /// Adds the metrics to `callbacks`, if `config` asks for them.
    #[cfg_attr(not(feature = "prometheus"), allow(unused))]
    pub(super) fn new(
        mut callbacks: Vec<Callback>,
        config: &Config,
        queue: &QueueName,
        worker: &WorkerHandle,
    ) -> Result<Self, Error> {
        if let Some(address) = config.metrics_addr {
            #[cfg(feature = "prometheus")]
            {
                let metrics = crate::observe::metrics::Registration::start(
                    address,
                    queue,
                    Arc::new(worker.clone()),
                )?;
                callbacks.insert(0, Box::new(move |event| metrics.observe(event)));
            }
            #[cfg(not(feature = "prometheus"))]
            tracing::warn!("FEDERATION_METRICS_ADDR needs the SDK's feature `prometheus`");
        }
        Ok(Self(callbacks.into()))
    }

    pub(super) fn emit(&self, event: Event) {
        for callback in self.0.iter() {
            // A faulty observer must not cost the job in hand. The panic hook reports it.
            let _ = std::panic::catch_unwind(AssertUnwindSafe(|| callback(&event)));
        }
    }
}
