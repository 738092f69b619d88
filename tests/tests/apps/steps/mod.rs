//! Steps, their costs, sleeps, signals and the logs of runs.

mod cache;
mod calls;
mod harness;
mod logs;
mod shell;
mod waits;

use federation_sdk::{Batch, admin::StepSpend};

/// The spend of the step `name`.
async fn spend(batch: &Batch, name: &str) -> StepSpend {
    let all = batch.spend().await.unwrap();
    all.into_iter().find(|it| it.step.as_deref() == Some(name)).unwrap()
}
