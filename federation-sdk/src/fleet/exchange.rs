//! The one statement by which a process reports itself and reads its orders.

use std::time::Duration;

use federation_core::{JobId, QueueName};
use serde::Deserialize;
use sqlx::query;
use uuid::Uuid;

use super::{
    PauseOrder,
    hold_state::{Outage, Witnesses},
    report::ProcessReport,
};
use crate::{
    error::Error,
    postgres::{Database, Query, Statements, ascii_only},
};

/// Well below the time after which a worker is silent, so that it can try a new connection first.
const DEADLINE: Duration = Duration::from_secs(9);

macro_rules! read_orders {
    () => {
        "SELECT json_build_object(
            'pauses', array(
                SELECT p FROM federation.pauses p
                WHERE (queue = ANY($2) OR queue = '*') AND coalesce(ends_at > now(), true)
                ORDER BY id
            ),
            'outages', array(
                SELECT o FROM (
                    SELECT queue, id, witnesses, job, cause, failure_seconds,
                           date_part('epoch', now() - began_at) AS age_seconds,
                           date_part('epoch', now() - next_probe) AS overdue_seconds,
                           prober IS NOT DISTINCT FROM $1 AS had_last_turn
                    FROM federation.outages WHERE queue = ANY($2)
                ) AS o
            )
        )::text"
    };
}

/// An unchanged report keeps its stored value, so that a large one is not written again.
const REPORT_AND_READ: &str = concat!(
    "WITH report AS (
        INSERT INTO federation.workers AS w (id, queues, report, slots) VALUES ($1, $2, $3, $4)
        ON CONFLICT (id) DO UPDATE
        SET seen_at = now(), closed_connections = NULL, queues = $2, slots = $4, report = CASE WHEN w.report = $3 THEN w.report ELSE $3 END
    ) ",
    read_orders!()
);

/// The pauses and outages of a process's queues.
#[derive(Default, Deserialize)]
pub(super) struct Orders {
    pauses: Vec<PauseRow>,
    outages: Vec<OutageRow>,
}

#[derive(Deserialize)]
struct PauseRow {
    queue: String,
    id: i64,
    exempt: Vec<String>,
    actor: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
struct OutageRow {
    queue: String,
    id: i64,
    witnesses: u8,
    job: Option<JobId>,
    cause: String,
    failure_seconds: f64,
    age_seconds: f64,
    overdue_seconds: f64,
    had_last_turn: bool,
}

impl Orders {
    pub(super) fn pauses(&self, queue: &QueueName) -> Vec<PauseOrder> {
        let binds = |row: &&PauseRow| super::pauses::binds(&row.queue, &row.exempt, queue.as_str());
        let order = |row: &PauseRow| PauseOrder {
            id: row.id,
            actor: row.actor.clone(),
            reason: row.reason.clone(),
        };
        self.pauses.iter().filter(binds).map(order).collect()
    }

    pub(super) fn outage(&self, queue: &QueueName) -> Option<Outage> {
        let row = self.outages.iter().find(|row| row.queue == queue.as_str())?;
        let length = |seconds| Duration::try_from_secs_f64(seconds).ok();
        Some(Outage {
            id: row.id,
            witnesses: match row.witnesses {
                0 => Witnesses::None,
                1 => Witnesses::One,
                _ => Witnesses::Two,
            },
            job: row.job,
            cause: row.cause.clone(),
            age: length(row.age_seconds).unwrap_or_default(),
            failure_time: length(row.failure_seconds).unwrap_or_default(),
            overdue: length(row.overdue_seconds),
            had_last_turn: row.had_last_turn,
        })
    }
}

/// Stores `report` as the row of `worker`, and reads the orders for its queues.
pub(super) async fn report_and_read(
    database: &Database,
    worker: Uuid,
    report: &ProcessReport,
) -> Result<Orders, Error> {
    let json = serde_json::to_string(report).map_err(|error| malformed("report", error))?;
    let statement = query(REPORT_AND_READ).bind(worker).bind(queues(report));
    let slots: Vec<_> = report.queues.iter().map(|it| it.slots as i64).collect();
    orders(database, statement.bind(ascii_only(&json)).bind(slots)).await
}

/// Reads the orders alone, for when the report cannot be stored.
pub(super) async fn read(
    database: &Database,
    worker: Uuid,
    report: &ProcessReport,
) -> Result<Orders, Error> {
    orders(database, query(read_orders!()).bind(worker).bind(queues(report))).await
}

/// Gives up on a request that takes too long, which closes its connection.
pub(super) async fn promptly<T>(
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = || format!("Postgres did not answer within {DEADLINE:?}");
    let answer = tokio::time::timeout(DEADLINE, request).await;
    answer.unwrap_or_else(|_| Err(Error::unavailable(late())))
}

fn queues(report: &ProcessReport) -> Vec<&str> {
    let mut queues: Vec<_> = report.queues.iter().map(|it| it.queue.as_str()).collect();
    queues.sort_unstable();
    queues.dedup();
    queues
}

async fn orders(database: &Database, statement: Query) -> Result<Orders, Error> {
    let (json,): (String,) = database.one(statement).await?;
    serde_json::from_str(&json).map_err(|error| malformed("orders", error))
}

fn malformed(what: &str, error: serde_json::Error) -> Error {
    Error::unavailable(format!("cannot convert the worker's {what}: {error}"))
}
