//! The limits on calls and the caps of queues, with their use.

use anyhow::Result;
use federation_sdk::{
    Config,
    admin::{Admin, LimitStatus, QueueLimit},
};
use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct Limits {
    pub limits: Vec<LimitStatus>,
    pub queue_limits: Vec<QueueLimit>,
}

pub async fn read(config: &Config) -> Result<Limits> {
    let admin = Admin::new(config)?;
    Ok(Limits { limits: admin.limits().await?, queue_limits: admin.queue_limits().await? })
}
