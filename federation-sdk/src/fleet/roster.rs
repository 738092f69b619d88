//! The list of processes that report, or did until lately.

use std::{collections::HashMap, time::Duration};

use chrono::{DateTime, Utc};
use sqlx::query;
use uuid::Uuid;

use super::{FleetRecords, report::ProcessReport};
use crate::{
    error::Error,
    postgres::{Database, Statements},
};

/// A worker that has not reported for this long is silent.
const SILENT_AFTER: Duration = Duration::from_secs(15);
/// By then the broker's heartbeat has freed a vanished machine's jobs.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30 * 60);

/// The seconds for which a row has not been written. Time before Postgres last started does not
/// count, since no worker could report then.
macro_rules! silence {
    () => {
        "date_part('epoch', now() - greatest(seen_at, pg_postmaster_start_time()))"
    };
}

/// A process's row.
#[derive(Debug, Clone)]
pub struct ReportedWorker {
    /// The row's key.
    pub id: Uuid,
    /// When the row was made.
    pub started_at: DateTime<Utc>,
    /// When it last reported.
    pub seen_at: DateTime<Utc>,
    /// For how long it could have reported and has not.
    pub silence: Duration,
    /// What it last said.
    pub report: ProcessReport,
    /// Set if it was evicted since then.
    pub closed_connections: Option<Vec<String>>,
}

impl ReportedWorker {
    /// Whether it has stopped reporting.
    pub fn is_silent(&self) -> bool {
        self.silence >= SILENT_AFTER
    }
}

impl FleetRecords {
    /// The processes that work on any of `queues`, or all of them if that is empty.
    pub(super) async fn workers(&self, queues: &[&str]) -> Result<Vec<ReportedWorker>, Error> {
        let list = query(concat!(
            "SELECT id, started_at, seen_at, ",
            silence!(),
            ", report, closed_connections FROM federation.workers WHERE cardinality($1::text[]) = 0 OR queues && $1"
        ));
        let worker = |(id, started_at, seen_at, seconds, report, closed_connections): (
            _,
            _,
            _,
            _,
            String,
            _,
        )| {
            let silence = Duration::try_from_secs_f64(seconds).unwrap_or_default();
            // One report that this version cannot read must not hide the other workers.
            let unreadable = |_| ProcessReport { name: format!("{id}"), ..<_>::default() };
            let report = serde_json::from_str(&report).unwrap_or_else(unreadable);
            ReportedWorker { id, started_at, seen_at, silence, report, closed_connections }
        };
        Ok(self.database.all(list.bind(queues)).await?.into_iter().map(worker).collect())
    }

    /// Takes a process off the list. If it is alive, its next report brings it back.
    pub async fn note_eviction(&self, id: Uuid, closed_connections: &[&str]) -> Result<(), Error> {
        let note = query(
            "UPDATE federation.workers SET closed_connections = closed_connections || $2 WHERE id = $1",
        );
        self.database.execute(note.bind(id).bind(closed_connections)).await
    }
}

pub(super) async fn remove(database: &Database, id: Uuid) -> Result<(), Error> {
    database.execute(query("DELETE FROM federation.workers WHERE id = $1").bind(id)).await
}

/// Deletes the rows that have long been silent, and counts the other silent ones by queue.
pub(super) async fn sweep(database: &Database) -> Result<HashMap<String, u32>, Error> {
    let sweep = query(concat!(
        "WITH silent AS (
             SELECT id, queues, closed_connections, seen_at < now() - make_interval(secs => $2) AS is_old
             FROM federation.workers WHERE ",
        silence!(),
        " >= $1
         ), forgotten AS (
             DELETE FROM federation.workers WHERE id IN (
                 SELECT id FROM federation.workers
                 WHERE id IN (SELECT id FROM silent WHERE is_old) FOR UPDATE SKIP LOCKED
             )
         )
         SELECT queue, count(*)::int FROM silent, unnest(queues) AS queue WHERE NOT is_old AND closed_connections IS NULL GROUP BY queue"
    ));
    let sweep = sweep.bind(SILENT_AFTER.as_secs_f64()).bind(FORGOTTEN_AFTER.as_secs_f64());
    let counts: Vec<(String, i32)> = database.all(sweep).await?;
    Ok(counts.into_iter().map(|(queue, count)| (queue, count.unsigned_abs())).collect())
}
