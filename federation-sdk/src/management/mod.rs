//! The client for RabbitMQ's management API, which is HTTP. A worker uses it only to name
//! the consumers that may have taken a lost job. Needs feature `management`.
//!
//! It may use `process` and `config`.

mod client;
mod clients;

use std::collections::BTreeMap;

pub use client::Management;
pub use clients::Client;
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
