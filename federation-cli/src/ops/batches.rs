//! Lists and submits batches. An operation that is a single call is on the SDK's [`Batch`].

use std::time::SystemTime;

use anyhow::{Result, bail};
pub use federation_sdk::internal::{JobEvent, job_histories};
use federation_sdk::{Batch, BatchStatus, Config, Submitted, internal::batch_names};

use crate::input::{Record, Spool};

pub struct BatchSummary {
    pub name: String,
    pub created_at: SystemTime,
    pub status: BatchStatus,
}

/// Every batch, oldest first.
pub async fn list(config: &Config) -> Result<Vec<BatchSummary>> {
    let mut batches = Vec::new();
    for (name, created_at) in batch_names(config).await? {
        let status = Batch::new(config, &name)?.status().await?;
        batches.push(BatchSummary { name, created_at: created_at.into(), status });
    }
    Ok(batches)
}

/// Records all of `spool` or none of it. `on_record` is called after each record.
pub async fn submit(batch: &Batch, spool: Spool, on_record: impl Fn()) -> Result<Submitted> {
    let mut manifest = batch.manifest().await?;
    for (number, record) in (1..).zip(spool.records()) {
        let record = record?;
        if let Record::Payload { payload, .. } = &record
            && let Err(error) = manifest.add_with(payload, record.options()).await
        {
            bail!("nothing was recorded: record {number}: {error}");
        }
        on_record();
    }
    Ok(manifest.submit().await?)
}
