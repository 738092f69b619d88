//! Tells the dashboard's other copies which sessions have ended.

use std::time::Duration;

use anyhow::Result;
use federation_sdk::{Config, JobId, internal::FleetRecords};

/// Keeps each of `ended` on record for `lifetime`, and returns all that are.
pub async fn share_ended(
    config: &Config,
    ended: &[JobId],
    lifetime: Duration,
) -> Result<Vec<JobId>> {
    Ok(FleetRecords::required(config)?.share_ended_sessions(ended, lifetime).await?)
}
