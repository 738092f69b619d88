//! The jobs that are due, and that only the ledger has. The broker's counts leave them out.

use std::collections::BTreeMap;

use crate::{
    error::Error,
    fleet::FleetRecords,
    postgres::{Statements, row},
};

/// What the ledger holds for one queue.
#[derive(Debug, Clone, Copy, Default)]
pub struct LedgerBacklog {
    /// The jobs that are due, leaving out those of paused and cancelled batches.
    pub held: u64,
    /// The jobs that it has sent, and that no worker has claimed.
    pub queued: u64,
    /// Whether a worker or a relay is there to send them.
    pub has_sender: bool,
}

row! {
    struct Row {
        queue: String,
        held: i64,
        queued: i64,
        has_sender: bool,
    }
}

/// The backlog of each queue that has one.
pub async fn ledger_backlogs(
    records: &FleetRecords,
) -> Result<BTreeMap<String, LedgerBacklog>, Error> {
    let rows = records.database.all(sql!("backlogs")).await?;
    let backlog = |Row { queue, held, queued, has_sender }| {
        (
            queue,
            LedgerBacklog { held: held.unsigned_abs(), queued: queued.unsigned_abs(), has_sender },
        )
    };
    Ok(rows.into_iter().map(backlog).collect())
}
