//! Records a file's jobs as tracked jobs, all in one transaction.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
pub use federation_sdk::internal::Enqueued;
use federation_sdk::{
    Config, EnqueueOptions, Jobs, QueueName,
    internal::{Counter, Depth, try_enqueue_all},
};

use crate::input::{Record, Spool};

/// The broker's answer is not needed, so it gets little time.
const BROKER_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns each record's job, in order. A record whose key holds gets the job that has it.
/// `on_record` is called for each record.
pub async fn enqueue(
    config: &Config,
    spool: Spool,
    queue: &QueueName,
    options: &EnqueueOptions,
    on_record: impl Fn(),
) -> Result<Enqueued> {
    let ledger = Jobs::new(config)?;
    // Without this, the jobs of a mistyped queue would stay pending for good.
    ensure!(
        !is_missing(config, queue).await,
        "there is no queue {queue}: add it with `fedctl topology add-queue` and \
         `fedctl topology apply --file definitions.json`"
    );
    let jobs = spool.records().map(|record| {
        let Record::Payload { queue, key, payload } = record? else {
            bail!("an envelope cannot be tracked");
        };
        on_record();
        let options = options.clone().with_queue(queue);
        Ok((payload, key.into_iter().fold(options, EnqueueOptions::with_key)))
    });
    try_enqueue_all(&ledger, jobs).await
}

/// Whether the broker says that it has no such queue. One that is down says nothing.
pub async fn is_missing(config: &Config, queue: &QueueName) -> bool {
    let asking = async { Counter::connect(config).await?.depth(queue.as_str()).await };
    matches!(tokio::time::timeout(BROKER_TIMEOUT, asking).await, Ok(Ok(Depth::Missing)))
}
