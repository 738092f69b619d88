//! The jobs that are due, and that only the ledger has. The broker's counts leave them out.

use std::{collections::BTreeMap, time::Duration};

use federation_core::QueueName;

use crate::{
    error::Error,
    fleet::FleetRecords,
    ledger::state::BatchId,
    postgres::{Statements, row},
};

row! {
    /// What the ledger holds for one queue.
    #[derive(Debug, Clone, Default)]
    pub struct LedgerBacklog {
        queue: String,
        /// The jobs that are due, leaving out those of paused and cancelled batches.
        pub held: u64,
        /// The jobs that it has sent, and that no worker has claimed.
        pub queued: u64,
        /// Whether a worker or a relay is there to send them.
        pub has_sender: bool,
    }
}

/// The backlog of each queue that has one.
pub async fn ledger_backlogs(
    records: &FleetRecords,
) -> Result<BTreeMap<String, LedgerBacklog>, Error> {
    let backlogs: Vec<LedgerBacklog> = records.database.all(sql!("backlogs")).await?;
    Ok(backlogs.into_iter().map(|backlog| (backlog.queue.clone(), backlog)).collect())
}

row! {
    /// The tracked jobs of a queue that wait to retry while none succeeds.
    #[derive(Debug, Clone)]
    pub struct TrackedRetries {
        /// The queue.
        pub queue: String,
        /// Counted up to 10,000.
        pub jobs: u64,
        /// The error of one.
        pub error: Option<String>,
    }
}

/// One for each queue that has such jobs.
pub async fn tracked_retries(records: &FleetRecords) -> Result<Vec<TrackedRetries>, Error> {
    records.database.all(sql!("streaks/of_tracked")).await
}

/// The joins of tracked jobs that cannot go on without a replay.
pub async fn blocked_tracked_joins(records: &FleetRecords) -> Result<u64, Error> {
    records.database.value(sql!("count_blocked").bind(BatchId::TRACKED.0)).await
}

/// What `federation.runnable` counts.
pub async fn runnable(records: &FleetRecords, queue: &QueueName) -> Result<u64, Error> {
    records.database.value(sql!("runnable").bind(queue.as_str())).await
}

row! {
    /// A transaction or a replication slot that keeps Postgres from removing old rows.
    #[derive(Debug)]
    pub struct OpenTransaction {
        /// What an administrator finds it by.
        pub name: String,
        /// How many transactions have begun since.
        pub transactions: u64,
        /// `None` unless this role may see it.
        pub open_for: Option<Duration>,
    }
}

/// Those that slow the ledger, the oldest first.
pub async fn open_transactions(records: &FleetRecords) -> Result<Vec<OpenTransaction>, Error> {
    records.database.all(sql!("open_transactions")).await
}
