//! Which of a batch's stages are failing, and with what error.

use super::QueueCounts;
use crate::{
    error::Error,
    ledger::state::BatchId,
    postgres::{Statements, row},
};

row! {
    struct Streak {
        queue: String,
        failures: f64,
        patience: f64,
        error: Option<String>,
    }
}

pub(super) async fn add_failures(
    database: &impl Statements,
    batch: BatchId,
    stages: &mut [QueueCounts],
) -> Result<(), Error> {
    let streaks: Vec<Streak> = database.all(sql!("streaks/of_batch").bind(batch.0)).await?;
    for stage in stages.iter_mut().filter(|it| it.pending > it.joining + it.awaiting_pilot) {
        // A stage with few jobs is failing once it has had as many failures.
        let jobs = (stage.total - stage.cancelled - stage.joining - stage.awaiting_pilot) as f64;
        let is_long =
            |it: &&Streak| it.queue == stage.queue && it.failures >= it.patience.min(jobs);
        if let Some(streak) = streaks.iter().find(is_long) {
            (stage.is_failing, stage.error) = (true, streak.error.clone());
        } else if stage.retrying > 0 {
            let error = sql!("streaks/retry_error").bind(batch.0).bind(&stage.queue);
            stage.error = database.values(error).await?.pop().flatten();
        }
    }
    Ok(())
}
