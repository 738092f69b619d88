//! The first differences between a batch and its rerun, at a cost that does not grow with them.

use std::ops::ControlFlow;

use anyhow::Result;
use federation_sdk::{
    Batch, Config, QueueName,
    admin::{DiffCounts, Difference},
    internal::diff_some,
};
use serde::Serialize;

const REACH: u64 = 20_000;
const MAX_DIFFERENCES: usize = 500;
const MAX_BYTES: usize = 4 * 1024 * 1024;

#[derive(Serialize)]
pub struct Comparison {
    pub counts: DiffCounts,
    /// Otherwise the counts cover only the jobs that were looked at.
    pub is_complete: bool,
    pub differences: Vec<Difference>,
}

pub async fn compare(
    config: &Config,
    old: &str,
    new: &str,
    queue: Option<&QueueName>,
) -> Result<Comparison> {
    let (mut differences, mut bytes) = (Vec::new(), 0);
    let keep = |it: &Difference| {
        if differences.len() < MAX_DIFFERENCES && bytes < MAX_BYTES {
            bytes +=
                [&it.payload, &it.old, &it.new].iter().map(|json| json.get().len()).sum::<usize>();
            differences.push(it.clone());
        }
        ControlFlow::Continue(())
    };
    let (counts, is_complete) =
        diff_some(&Batch::new(config, new)?, old, queue, REACH, keep).await?;
    Ok(Comparison { counts, is_complete, differences })
}
