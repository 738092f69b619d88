//! Where the money went: a batch's or a job's calls, cost and usage, by stage and step.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::status::scanning_snapshot;
use crate::{
    error::Error,
    ledger::{
        Batch,
        settings::{Settings, settings},
        state::BatchId,
    },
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

row! {
    /// What one step of a stage has cost in a span of time.
    #[derive(Debug, Serialize)]
    #[allow(missing_docs)]
    pub struct Spending {
        /// The end of the span.
        pub at: DateTime<Utc>,
        pub queue: String,
        pub step: Option<String>,
        pub cost: f64,
    }
}

/// A batch's spend in about a hundred spans of time, in their order.
pub async fn batch_spending(batch: &Batch) -> Result<Vec<Spending>, Error> {
    let snapshot = scanning_snapshot(&batch.database).await?;
    let Settings { id, created_at, .. } = settings(&snapshot, &batch.name).await?;
    let spending =
        snapshot.all(sql!("steps/spending").bind(id.0).bind(created_at).bind(100.0f64)).await?;
    snapshot.commit().await.map(|()| spending)
}
