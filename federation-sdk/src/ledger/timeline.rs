//! A batch's progress over time, from when each of its jobs ended.

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::query;

use super::batch::batch_id;
use crate::{
    config::Config,
    error::Error,
    postgres::{Database, Statements},
};

/// The time from the submit to the latest ending is cut into this many steps.
const STEPS: f64 = 100.0;

/// How many of a batch's jobs had ended by some time. A job counts by its latest ending.
#[derive(Debug, Clone, Copy, Serialize)]
#[allow(missing_docs)]
pub struct Tally {
    pub at: DateTime<Utc>,
    pub done: u64,
    pub dead: u64,
}

const ENDINGS: &str = "
    WITH ended AS NOT MATERIALIZED (
        SELECT state, date_part('epoch', finished_at) AS at FROM federation.jobs
        WHERE batch = $1 AND state IN ('done', 'dead') AND finished_at IS NOT NULL
    )
    SELECT to_timestamp(min(at)), to_timestamp(max(at)),
           count(*) FILTER (WHERE state = 'done'), count(*) FILTER (WHERE state = 'dead')
    FROM ended
    GROUP BY floor(at / (SELECT greatest(max(at) - date_part('epoch', $2::timestamptz), 0.001) / $3 FROM ended))";

/// Tallies in the order of their times. The first is at the submit.
pub async fn batch_timeline(config: &Config, name: &str) -> Result<Vec<Tally>, Error> {
    let snapshot = Database::required(config)?.snapshot().await?;
    // The planner expects a group for each row, and would sort them all.
    snapshot.script("SET LOCAL enable_sort = off; SET LOCAL jit = off").await?;
    let batch = batch_id(&snapshot, name).await?;
    let submitted = query("SELECT created_at FROM federation.batches WHERE id = $1").bind(batch.0);
    let (began,): (DateTime<Utc>,) = snapshot.one(submitted).await?;
    let mut steps: Vec<(DateTime<Utc>, DateTime<Utc>, i64, i64)> =
        snapshot.all(query(ENDINGS).bind(batch.0).bind(began).bind(STEPS)).await?;
    snapshot.commit().await?;

    steps.sort_unstable();
    let mut latest = Tally { at: began, done: 0, dead: 0 };
    let mut tallies = vec![latest];
    let length = steps.last().map(|(_, last, ..)| *last - began).unwrap_or_default();
    for (first, last, done, dead) in steps {
        // A time in which nothing ended must show as flat.
        if first - latest.at > length / STEPS as i32 * 2 {
            tallies.push(Tally { at: first, ..latest });
        }
        latest = Tally {
            at: last.max(latest.at),
            done: latest.done + done.unsigned_abs(),
            dead: latest.dead + dead.unsigned_abs(),
        };
        tallies.push(latest);
    }
    Ok(tallies)
}
