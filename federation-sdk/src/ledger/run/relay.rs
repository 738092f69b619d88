//! Upkeep as a program of its own, for queues that have no worker with a database.

use std::{convert::Infallible, sync::Arc, time::Duration};

use federation_core::QueueName;
use tokio::time::sleep;

use super::{Feeder, Upkeep};
use crate::{
    config::Config,
    error::Error,
    ledger::WorkedQueue,
    limits::settings,
    postgres::{Database, Statements},
    publish::PublishConnection,
};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);

/// What a relay sends for a tracked job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relaying {
    /// Its ticket, which only a worker with the database runs.
    Tickets,
    /// A plain job, after which its state is `sent`.
    HandOff,
}

/// Does the upkeep of `queues` until it is dropped, or with none, of every queue that the ledger
/// has work for. It fails only at the start.
pub async fn relay(
    config: &Config,
    queues: Vec<QueueName>,
    relaying: Relaying,
) -> Result<Infallible, Error> {
    let database = Database::required(config)?;
    let capped = settings::list_queues(&database).await?;
    let is_capped = |queue: &&QueueName| capped.iter().any(|it| it.queue == queue.as_str());
    if let Some(queue) = queues.iter().find(is_capped).filter(|_| relaying == Relaying::HandOff) {
        return Err(settings::caps_and_hand_off(queue.as_str()));
    }
    let mut feeder = Feeder::new(database, PublishConnection::new(config).into());
    feeder.hands_off = relaying == Relaying::HandOff;
    let feeder = Arc::new(feeder);
    let slotless = |name| WorkedQueue { name, slots: 0, has_idle_slot: Box::new(|| false) };
    let is_for_all = queues.is_empty();
    let queues = queues.into_iter().map(slotless).collect();
    let upkeep = Upkeep::new(config, feeder.clone(), <_>::default(), queues);
    let discovering = async {
        loop {
            if is_for_all
                && let Some(found) =
                    feeder.warn_of(upkeep.database.values(sql!("queues_with_work")).await)
            {
                let found = found.into_iter().map(slotless);
                *upkeep.queues.lock() = found.map(Arc::new).collect();
            }
            sleep(DISCOVERY_INTERVAL).await;
        }
    };
    Ok(tokio::join!(discovering, upkeep.run(), feeder.serve()).0)
}
