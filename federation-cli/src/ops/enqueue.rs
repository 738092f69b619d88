//! Records tracked jobs: one at a time, or a file's in one transaction.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail, ensure};
pub use federation_sdk::internal::Enqueued;
use federation_sdk::{
    Config, EnqueueOptions, JobId, Jobs, QueueName,
    internal::{Counter, Depth, try_enqueue_all},
};
use parking_lot::Mutex;

use crate::input::{Payload, Record, Spool};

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
    expect_queue(config, queue).await?;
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

/// Enqueues single jobs, and asks the broker about each queue only once.
pub struct Enqueuer {
    config: Config,
    known_queues: Mutex<HashSet<QueueName>>,
}

impl Enqueuer {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), known_queues: <_>::default() }
    }

    pub async fn expect_queue(&self, queue: &QueueName) -> Result<()> {
        if !self.known_queues.lock().contains(queue) {
            expect_queue(&self.config, queue).await?;
            self.known_queues.lock().insert(queue.clone());
        }
        Ok(())
    }

    pub async fn enqueue(
        &self,
        queue: &QueueName,
        payload: &Payload,
        options: EnqueueOptions,
    ) -> Result<JobId> {
        let ledger = Jobs::new(&self.config)?;
        self.expect_queue(queue).await?;
        Ok(ledger.enqueue_with(payload, options.with_queue(queue.as_str())).await?)
    }
}

/// Without this, the jobs of a mistyped queue would stay pending forever.
async fn expect_queue(config: &Config, queue: &QueueName) -> Result<()> {
    ensure!(
        !is_missing(config, queue).await,
        "there is no queue {queue}: add it with `fedctl topology add-queue` and \
         `fedctl topology apply --file definitions.json`"
    );
    Ok(())
}

/// Whether the broker says that it has no such queue. One that is down says nothing.
pub async fn is_missing(config: &Config, queue: &QueueName) -> bool {
    let asking = async { Counter::connect(config).await?.depth(queue.as_str()).await };
    matches!(tokio::time::timeout(BROKER_TIMEOUT, asking).await, Ok(Ok(Depth::Missing)))
}
