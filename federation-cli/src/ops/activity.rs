//! Keeps who did what, when and why.

use std::net::IpAddr;

use anyhow::{Context, Result};
pub use federation_sdk::internal::{Activity, NewActivity};
use federation_sdk::{
    Config,
    internal::{FleetRecords, host_name, with_actor},
};

/// How many actions are listed at a time, unless a limit is given.
pub const PAGE_LENGTH: u32 = 50;

/// Who asks for an action.
#[derive(Debug, Clone)]
pub struct Actor(String);

impl Actor {
    /// Someone who has not signed in.
    pub const NOBODY: Self = Self(String::new());

    /// A user of this machine, as `user@host`.
    pub fn local(user: &str) -> Self {
        Self(format!("{user}@{}", host_name()))
    }

    /// Someone who came in by `door`, such as the dashboard, and who may have given a name.
    pub fn remote(name: Option<&str>, door: &str, address: IpAddr) -> Self {
        let way = format!("{door}@{}", address.to_canonical());
        Self(name.map_or_else(|| way.clone(), |name| format!("{name} ({way})")))
    }

    /// Puts its name on the changes that are made to jobs with the result.
    pub fn sign(&self, config: &Config) -> Config {
        with_actor(config, &self.0)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Records an action that has succeeded. With no database it does nothing.
pub async fn record(config: &Config, actor: &Actor, activity: NewActivity<'_>) -> Result<()> {
    let Some(records) = FleetRecords::optional(config)? else { return Ok(()) };
    let recorded = records.record(actor.as_str(), activity).await;
    recorded.with_context(|| format!("`{}` took effect, but is not on record", activity.action))
}

/// Up to `limit` actions with ids below `before`, newest first.
pub async fn list(config: &Config, before: Option<i64>, limit: u32) -> Result<Vec<Activity>> {
    Ok(FleetRecords::required(config)?.activity(before, limit).await?)
}
