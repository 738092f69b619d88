//! The jobs that are due, and that only the ledger has. The broker's counts leave them out.

use std::collections::BTreeMap;

use sqlx::query;

use crate::{error::Error, fleet::FleetRecords, postgres::Statements};

/// What the ledger holds for one queue.
#[derive(Debug, Clone, Copy, Default)]
pub struct LedgerBacklog {
    /// The jobs that are due, leaving out those of paused and cancelled batches.
    pub held: u64,
    /// Whether a worker or a relay is there to send them.
    pub has_sender: bool,
}

/// A worker of the first release does no upkeep, but it feeds when it ends a job. Its lease
/// shows that it will.
const BACKLOGS: &str = "
    WITH due AS (
        SELECT batch, queue FROM federation.jobs WHERE state = 'held' AND cancelled_at IS NULL
        UNION ALL
        SELECT batch, queue FROM federation.jobs
        WHERE state = 'scheduled' AND not_before <= now() AND cancelled_at IS NULL
    ), counted AS (
        SELECT queue, count(*) AS held FROM due
        WHERE batch IN (SELECT id FROM federation.batches WHERE paused IS NULL AND cancelled_at IS NULL)
        GROUP BY queue
    )
    SELECT queue, held,
           EXISTS (SELECT FROM federation.upkeep WHERE queue = c.queue AND ran_at > now() - interval '30 s')
           OR EXISTS (SELECT FROM federation.jobs WHERE state = 'queued' AND queue = c.queue AND lease_until > now())
    FROM counted c";

/// The backlog of each queue that has one.
pub async fn ledger_backlogs(
    records: &FleetRecords,
) -> Result<BTreeMap<String, LedgerBacklog>, Error> {
    let rows: Vec<(String, i64, bool)> = records.database.all(query(BACKLOGS)).await?;
    let backlog = |(queue, held, has_sender): (_, i64, _)| {
        (queue, LedgerBacklog { held: held.unsigned_abs(), has_sender })
    };
    Ok(rows.into_iter().map(backlog).collect())
}
