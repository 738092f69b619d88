//! Where many jobs stand, for a caller that has replayed them and wants to know how they ended.

use std::time::Duration;

use federation_core::{JobId, internal::uuid_of};
use sqlx::query;

use crate::{error::Error, fleet::FleetRecords, postgres::Statements};

/// What the ledger knows of one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It has no row, or a worker without the database took it.
    Unrecorded,
    /// It has not ended.
    Open,
    /// It succeeded.
    Done,
    /// It has been dead for this long. A length needs no agreement between clocks.
    Dead(Duration),
    /// It was cancelled, alone or with its batch.
    Cancelled,
}

/// Names are compared as bytes, since the database's encoding may not hold every one.
const STANDINGS: &str = "
    SELECT n - 1, j.state, date_part('epoch', clock_timestamp() - j.finished_at)
    FROM unnest($1::bytea[], $2::uuid[]) WITH ORDINALITY AS asked (name, id, n)
    JOIN federation.batches b ON convert_to(b.name, 'UTF8') = asked.name,
    LATERAL (SELECT * FROM federation.jobs WHERE batch = b.id AND id = asked.id LIMIT 1) AS j";

/// The standing of each job, in order. A job is given with the batch that its envelope names.
pub async fn job_standings(
    records: &FleetRecords,
    jobs: &[(&str, JobId)],
) -> Result<Vec<Standing>, Error> {
    let select = query(STANDINGS)
        .bind(jobs.iter().map(|(batch, _)| batch.as_bytes()).collect::<Vec<_>>())
        .bind(jobs.iter().map(|(_, id)| uuid_of(*id)).collect::<Vec<_>>());
    let mut standings = vec![Standing::Unrecorded; jobs.len()];
    for (at, state, seconds) in records.database.all::<(i64, String, Option<f64>)>(select).await? {
        standings[at as usize] = match &*state {
            "unclaimed" => Standing::Unrecorded,
            "done" => Standing::Done,
            "cancelled" => Standing::Cancelled,
            "dead" => Standing::Dead(Duration::from_secs_f64(seconds.unwrap_or(0.0).max(0.0))),
            _ => Standing::Open,
        };
    }
    Ok(standings)
}
