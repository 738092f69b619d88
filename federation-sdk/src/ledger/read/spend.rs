//! Where the money went: a batch's or a job's calls, cost and usage, by stage and step.

use std::collections::BTreeMap;

use serde::Serialize;
use uuid::Uuid;

use crate::{
    error::Error,
    ledger::{Batch, state::BatchId},
    postgres::{Statements, Transaction, row},
};

row! {
    /// What the steps of one name have cost in one stage.
    #[derive(Debug, Clone, PartialEq, Serialize)]
    #[non_exhaustive]
    pub struct StepSpend {
        /// The stage.
        pub queue: String,
        /// `None` for what handlers reported outside their steps.
        pub step: Option<String>,
        /// The calls that were made, failed ones included.
        pub calls: u64,
        /// Those that left no value.
        pub failed: u64,
        /// The calls that a stored or cached value has spared.
        pub reused: u64,
        /// What all the calls cost.
        pub cost: f64,
        /// The part of that which bought nothing that was kept.
        pub wasted: f64,
        /// The sum of each kind of usage.
        pub usage: BTreeMap<String, u64>,
    }
}

impl Batch {
    /// What it has spent so far, in the order in which its stages and steps first ran.
    pub async fn spend(&self) -> Result<Vec<StepSpend>, Error> {
        let (id, snapshot) = (self.id().await?, self.database.snapshot().await?);
        let spend = read(&snapshot, id, None).await?;
        snapshot.commit().await.map(|()| spend)
    }
}

/// It comes last in its transaction, since it changes how that is planned.
pub(super) async fn read(
    snapshot: &Transaction,
    batch: BatchId,
    job: Option<Uuid>,
) -> Result<Vec<StepSpend>, Error> {
    snapshot.plan_freely().await?;
    snapshot.all(sql!("steps/spend").bind(batch.0).bind(job)).await
}
