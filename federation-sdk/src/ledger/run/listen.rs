//! Listens for the notification of an enqueue. An advisory lock keeps it to one process
//! for each queue, so that a large fleet neither holds more connections nor wakes as one.

use std::time::Duration;

use tokio::time::sleep;

use super::{Upkeep, upkeep::lock_name};
use crate::error::Error;

/// The channel that `federation.enqueue` notifies, with the queue's name.
const CHANNEL: &str = "federation";
const RETRY: Duration = Duration::from_secs(2);

impl Upkeep {
    pub(super) async fn listen(&self) {
        loop {
            self.unheard.notified().await;
            // The poll finds the jobs anyway, and reports an outage.
            if let Err(error) = self.listen_while_needed().await {
                tracing::debug!(%error, "not listening for enqueues");
                sleep(RETRY).await;
            }
        }
    }

    async fn listen_while_needed(&self) -> Result<(), Error> {
        let Some(mut listener) = self.database.listener(CHANNEL).await? else { return Ok(()) };
        loop {
            let queues = self.names();
            // This also tests a connection that has been quiet.
            if !listener.try_lock(&queues.iter().map(lock_name).collect::<Vec<_>>()).await? {
                return Ok(());
            }
            loop {
                let payload = tokio::select! {
                    payload = listener.next() => payload?,
                    () = self.unheard.notified() => None,
                };
                let Some(payload) = payload else { break };
                if let Some(queue) = queues.iter().find(|queue| queue.as_str() == payload) {
                    self.feeder.wake(queue);
                }
                // An enqueue for another queue may have notified in place of one for ours.
                self.hurry.notify_one();
            }
        }
    }
}
