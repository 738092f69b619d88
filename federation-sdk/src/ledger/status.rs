//! Counts a batch's jobs, and groups the dead ones by cause.

use std::time::Duration;

use federation_core::{
    JobId, Reason,
    internal::{id_from_uuid, reason_named},
};
use serde::Serialize;
use sqlx::query;
use uuid::Uuid;

use super::{BatchId, batch::batch_id};
use crate::{
    error::Error,
    postgres::{Database, Statements},
};

/// A batch's jobs, counted at one instant. `done + dead + pending` is `total`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BatchStatus {
    /// All its jobs, follow-ups included.
    pub total: u64,
    /// Jobs that succeeded.
    pub done: u64,
    /// Jobs that were dead-lettered.
    pub dead: u64,
    /// Jobs that are neither yet.
    pub pending: u64,
    /// Pending jobs that a worker is running.
    pub running: u64,
    /// Pending jobs that only the ledger has so far.
    pub held: u64,
    /// The recent rate, in jobs ended per second. `None` if none has ended in the last day.
    pub rate: Option<f64>,
    /// The dead jobs by cause, the largest group first.
    pub causes: Vec<Cause>,
}

impl BatchStatus {
    /// The time that the jobs known so far need, at the present rate.
    pub fn time_left(&self) -> Option<Duration> {
        let seconds = if self.pending == 0 { 0.0 } else { self.pending as f64 / self.rate? };
        Duration::try_from_secs_f64(seconds).ok()
    }
}

/// Dead jobs that failed alike.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// The id that [`DeadJob::group`](crate::DeadJob::group) gives these jobs.
    pub group: String,
    /// Where they failed.
    pub queue: String,
    /// The kind of failure.
    pub reason: Reason,
    /// How many they are.
    pub count: u64,
    /// One of them.
    pub sample: JobId,
    /// That one's error.
    pub error: String,
}

/// A rate is taken over the shortest of these, in seconds, that holds enough jobs.
const SPANS: [f64; 3] = [60.0, 3600.0, 86_400.0];
const ENOUGH_JOBS: i64 = 20;

pub(super) async fn read(database: &Database, name: &str) -> Result<BatchStatus, Error> {
    let snapshot = database.snapshot().await?;
    // The id is read in the snapshot too, so that a batch that was just forgotten does not count as empty.
    let batch = batch_id(&snapshot, name).await?;
    // One scan groups the rows by state, and by how long ago they ended.
    let count = query(
        "SELECT state, width_bucket(date_part('epoch', now() - finished_at), $2), count(*),
                count(*) FILTER (WHERE lease_until > now()), date_part('epoch', now() - min(finished_at))
         FROM federation.jobs WHERE batch = $1 GROUP BY 1, 2",
    );
    type Group = (String, Option<i32>, i64, i64, Option<f64>);
    let groups: Vec<Group> = snapshot.all(count.bind(batch.0).bind(SPANS)).await?;
    let causes = causes(&snapshot, batch).await?;
    snapshot.commit().await?;

    let count = |state: &str| {
        groups.iter().filter(|it| it.0 == state).map(|it| it.2.unsigned_abs()).sum::<u64>()
    };
    let mut rate = None;
    for span in 0..SPANS.len() as i32 {
        let recent = || groups.iter().filter(|it| it.1.is_some_and(|bucket| bucket <= span));
        let (jobs, seconds) = (
            recent().map(|it| it.2).sum::<i64>(),
            recent().filter_map(|it| it.4).fold(1.0, f64::max),
        );
        rate = (jobs > 0).then(|| jobs as f64 / seconds);
        if jobs >= ENOUGH_JOBS {
            break;
        }
    }
    let (done, dead, held) = (count("done"), count("dead"), count("held"));
    let (pending, running) = (
        held + count("queued") + count("scheduled") + count("waiting"),
        groups.iter().map(|it| it.3.unsigned_abs()).sum(),
    );
    Ok(BatchStatus {
        total: done + dead + pending + count("cancelled"),
        done,
        dead,
        pending,
        running,
        held,
        rate,
        causes,
    })
}

pub(super) async fn causes(
    database: &impl Statements,
    batch: BatchId,
) -> Result<Vec<Cause>, Error> {
    let count = query(
        "SELECT cause, queue, reason, jobs, id, error
         FROM (
             SELECT count(*) AS jobs, min(id::text)::uuid AS sample
             FROM federation.jobs WHERE batch = $1 AND state = 'dead' GROUP BY cause
         ) AS causes JOIN federation.jobs ON batch = $1 AND id = sample
         ORDER BY jobs DESC, cause",
    );
    let rows: Vec<(String, String, String, i64, Uuid, String)> =
        database.all(count.bind(batch.0)).await?;
    let cause = |(group, queue, reason, count, id, error): (_, _, String, i64, _, _)| Cause {
        group,
        queue,
        reason: reason_named(&reason),
        count: count.unsigned_abs(),
        sample: id_from_uuid(id),
        error,
    };
    Ok(rows.into_iter().map(cause).collect())
}
