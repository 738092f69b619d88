//! Delivers a worker's events to the log, the metrics and the application.

use std::{panic::AssertUnwindSafe, sync::Arc};

use federation_core::QueueName;

use super::presence::Presence;
use crate::{config::Config, error::Error, observe::Event};

pub(super) type Callback = Arc<dyn Fn(&Event) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Observer(Arc<[Callback]>);

impl Observer {
    pub(super) fn new(callbacks: Vec<Callback>) -> Self {
        Self(callbacks.into())
    }

    /// An observer that also keeps one queue's metrics, if `config` asks for them.
    #[cfg_attr(not(feature = "prometheus"), allow(unused))]
    pub(super) fn with_metrics(
        &self,
        config: &Config,
        queue: &QueueName,
        presence: &Arc<Presence>,
    ) -> Result<Self, Error> {
        let mut callbacks = self.0.to_vec();
        if let Some(address) = config.metrics_addr {
            #[cfg(feature = "prometheus")]
            {
                let metrics =
                    crate::observe::metrics::Registration::start(address, queue, presence.clone())?;
                callbacks.insert(0, Arc::new(move |event| metrics.observe(event)));
            }
            #[cfg(not(feature = "prometheus"))]
            tracing::warn!("FEDERATION_METRICS_ADDR needs the SDK's feature `prometheus`");
        }
        Ok(Self::new(callbacks))
    }

    pub(super) fn emit(&self, event: Event) {
        for callback in self.0.iter() {
            // A faulty observer must not cost the job in hand. The panic hook reports it.
            let _ = std::panic::catch_unwind(AssertUnwindSafe(|| callback(&event)));
        }
    }
}
