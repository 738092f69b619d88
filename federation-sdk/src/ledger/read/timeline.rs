//! A batch's progress over time, from when each of its jobs ended.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::status::scanning_snapshot;
use crate::{
    config::Config,
    error::Error,
    ledger::settings::{Settings, settings},
    postgres::{Database, Statements, row},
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

row! {
    struct Span {
        first: DateTime<Utc>,
        last: DateTime<Utc>,
        done: u64,
        dead: u64,
    }
}

/// Tallies in the order of their times. The first is at the submit.
pub async fn batch_timeline(config: &Config, name: &str) -> Result<Vec<Tally>, Error> {
    let snapshot = scanning_snapshot(&Database::required(config)?).await?;
    let Settings { id: batch, created_at: began, .. } = settings(&snapshot, name).await?;
    let mut steps: Vec<Span> =
        snapshot.all(sql!("endings").bind(batch.0).bind(began).bind(STEPS)).await?;
    snapshot.commit().await?;

    steps.sort_unstable_by_key(|span| span.first);
    let mut latest = Tally { at: began, done: 0, dead: 0 };
    let mut tallies = vec![latest];
    let length = steps.last().map(|span| span.last - began).unwrap_or_default();
    for Span { first, last, done, dead } in steps {
        // A time in which nothing ended must show as flat.
        if first - latest.at > length / STEPS as i32 * 2 {
            tallies.push(Tally { at: first, ..latest });
        }
        latest =
            Tally { at: last.max(latest.at), done: latest.done + done, dead: latest.dead + dead };
        tallies.push(latest);
    }
    Ok(tallies)
}
