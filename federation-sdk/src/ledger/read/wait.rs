//! Waits for a batch to end.

use std::time::{Duration, Instant};

use super::BatchStatus;
use crate::{
    error::{Error, ErrorKind},
    ledger::Batch,
};

impl Batch {
    /// Returns once no job is pending, the batch is cancelled, its pilot has run, or only
    /// [blocked](BatchStatus::is_blocked) joins remain. It shows `progress` each count on the
    /// way. It outlasts a pause and, once it has a first count, outages of the database.
    pub async fn wait(&self, mut progress: impl FnMut(&BatchStatus)) -> Result<BatchStatus, Error> {
        let mut status = self.status().await?;
        let mut pause = Duration::ZERO;
        loop {
            progress(&status);
            if status.pending == 0
                || status.is_cancelled
                || status.is_blocked
                || status.quote.is_some()
            {
                return Ok(status);
            }
            // Counting a large batch is work: leave the database most of its time.
            tokio::time::sleep(
                (5 * pause).clamp(Duration::from_millis(250), Duration::from_secs(5)),
            )
            .await;
            let began = Instant::now();
            match self.status().await {
                Ok(next) => status = next,
                Err(error) if error.is_unavailable() || error.kind() == ErrorKind::Busy => {
                    tracing::warn!(%error, "still waiting")
                }
                Err(error) => return Err(error),
            }
            pause = began.elapsed();
        }
    }
}
