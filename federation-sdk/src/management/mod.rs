//! The client for RabbitMQ's management API, which is HTTP. Workers never use it.
//! Needs feature `management`.
//!
//! It may use `config`.

mod client;

use std::collections::BTreeMap;

pub use client::Management;
use serde::Deserialize;

use crate::{config::Config, error::Error};

/// How many messages each queue of the vhost holds, taken ones included. Needs
/// feature `management`.
///
/// The figures come from the broker's management API, and lag by up to 10 s. A
/// queue that has none yet is left out. Each node gets 30 s to answer.
pub async fn queue_lengths(config: &Config) -> Result<BTreeMap<String, u64>, Error> {
    #[derive(Deserialize)]
    struct Queue {
        name: String,
        messages: Option<u64>,
    }
    let api = Management::new(config)?;
    let queues: Vec<Queue> = api.get(&["queues", api.vhost()], "columns=name,messages").await?;
    Ok(queues.into_iter().filter_map(|queue| Some((queue.name, queue.messages?))).collect())
}
