//! Records a file's jobs in a batch.

use std::num::NonZeroU16;

use anyhow::{Context, Result};
use federation_sdk::{Config, Priority, PublishOptions, QueueName, admin::Submitted};
use serde_json::{json, value::to_raw_value};

use super::{Limits, open};
use crate::{
    input::{Payload, Record},
    ops::activity::Actor,
};

pub struct Submission {
    pub batch: String,
    pub window: Option<NonZeroU16>,
    pub limits: Limits,
    pub priority: Priority,
    /// The queue of a last step that waits for the whole batch.
    pub then: Option<QueueName>,
    /// Whether known jobs that are not done get the new payloads.
    pub updates: bool,
    /// Whether to count what would change, and change nothing.
    pub is_dry_run: bool,
}

/// Records all of `records` or none of it. `on_record` is called after each record.
pub async fn submit(
    config: &Config,
    actor: &Actor,
    submission: &Submission,
    records: impl Iterator<Item = Result<Record>>,
    on_record: impl Fn(),
) -> Result<Submitted> {
    let batch = submission.limits.apply(open(config, actor, &submission.batch)?);
    let batch = submission.window.into_iter().fold(batch, federation_sdk::Batch::with_window);
    let mut manifest = match submission.updates {
        true => batch.updating_manifest().await?,
        false => batch.manifest().await?,
    };
    if let Some(queue) = &submission.then {
        let payload = Payload(to_raw_value(&json!({"batch": submission.batch}))?);
        let options = PublishOptions::new().with_queue(queue.as_str());
        manifest.then_with(&payload, options.with_priority(submission.priority))?;
    }
    for (number, record) in (1..).zip(records) {
        let record = record?;
        let options = record.options().with_priority(submission.priority);
        if let Record::Payload { payload, .. } = &record
            && let Err(error) = manifest.add_with(payload, options).await
        {
            return Err(error).context(format!("nothing was recorded: record {number}"));
        }
        on_record();
    }
    if submission.is_dry_run {
        return Ok(manifest.dry_run().await?);
    }
    Ok(manifest.submit().await?)
}
