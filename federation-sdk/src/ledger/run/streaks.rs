//! Counts each stage's failures since its last success, so that the feeder can slow one that only fails.

use std::collections::HashMap;

use federation_core::{Outcome, Reason};
use uuid::Uuid;

use super::Lease;
use crate::{
    error::Error,
    postgres::{Database, Statements},
};

/// A file may have a long stretch of bad records, so a rejection says little about the stage.
const REJECTION: f64 = 0.01;

#[derive(Default)]
struct Runs {
    has_success: bool,
    has_streak: bool,
    failures: f64,
    last_failed: Option<Uuid>,
}

/// Each run comes with whether its stage had a streak. A stage that only succeeds costs no statement.
pub(super) async fn record(
    database: &Database,
    runs: Vec<(&Lease, &Outcome, bool)>,
) -> Result<(), Error> {
    let mut stages: HashMap<_, Runs> = HashMap::new();
    for (lease, outcome, has_streak) in runs {
        let stage = stages.entry((lease.batch.0, lease.queue.as_str())).or_default();
        stage.has_streak |= has_streak;
        stage.has_success |= matches!(outcome, Outcome::Done);
        stage.failures += match outcome {
            Outcome::Dead { reason: Reason::Rejected, .. } => REJECTION,
            Outcome::Dead { .. } | Outcome::Retry { .. } => 1.0,
            _ => continue,
        };
        stage.last_failed = Some(lease.job);
    }
    for ((batch, queue), runs) in stages {
        let statement = match runs {
            Runs { has_success: true, has_streak: true, .. } => {
                sql!("streaks/end").bind(batch).bind(queue).bind(true)
            }
            Runs { has_success: false, failures, last_failed: Some(job), .. } => {
                sql!("streaks/add").bind(batch).bind(queue).bind(failures).bind(job)
            }
            _ => continue,
        };
        database.execute(statement).await?;
    }
    Ok(())
}
