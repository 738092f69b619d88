//! The jobs that are due, and that only the ledger has. The broker's counts leave them out.

use std::collections::BTreeMap;

use crate::{
    error::Error,
    fleet::FleetRecords,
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
