//! Prepares the ledger's schema, and does its upkeep.

use anyhow::Result;
pub use federation_sdk::internal::{Relaying, relay};
use federation_sdk::{Config, admin::Admin};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Migrated {
    /// The schema's version.
    pub version: u32,
    /// The roles that were given a producer's rights.
    pub granted: Vec<String>,
}

/// Brings the schema up to date, and lets each of `roles` enqueue jobs and look them up.
pub async fn migrate(config: &Config, roles: Vec<String>) -> Result<Migrated> {
    let version = Admin::new(config)?.migrate(&roles).await?;
    Ok(Migrated { version, granted: roles })
}
