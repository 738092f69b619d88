//! Upkeep as a program of its own, for queues whose workers have no database.

use std::{convert::Infallible, sync::Arc, time::Duration};

use federation_core::QueueName;
use sqlx::query;
use tokio::time::sleep;

use super::Upkeep;
use crate::{
    config::Config,
    error::Error,
    postgres::{Database, Statements},
    publish::PublishConnection,
};

/// Shorter than a worker's, since no ack here tells when a queue has room.
const RELAY_TURN: Duration = Duration::from_millis(900);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);

/// The queues with work in the ledger. Each recursion steps through an index from one
/// queue's name to the next, so the cost does not grow with the jobs.
const QUEUES: &str = "
    WITH RECURSIVE held (queue) AS (
        SELECT '' UNION ALL
        SELECT (SELECT min(queue) FROM federation.jobs WHERE batch = 0 AND state = 'held' AND queue > held.queue)
        FROM held WHERE queue IS NOT NULL
    ), scheduled (queue) AS (
        SELECT '' UNION ALL
        SELECT (SELECT min(queue) FROM federation.jobs WHERE state = 'scheduled' AND queue > scheduled.queue)
        FROM scheduled WHERE queue IS NOT NULL
    ), waiting (queue) AS (
        SELECT '' UNION ALL
        SELECT (SELECT min(queue) FROM federation.jobs WHERE state = 'waiting' AND queue > waiting.queue)
        FROM waiting WHERE queue IS NOT NULL
    )
    SELECT queue FROM (
        TABLE held UNION TABLE scheduled UNION TABLE waiting UNION SELECT queue FROM federation.upkeep
        UNION SELECT queue FROM federation.schedules
    ) AS found WHERE queue <> ''";

/// Does the upkeep of `queues` until it is dropped, or with none, of every queue that has
/// tracked jobs. It fails only if the database cannot be reached at the start.
pub async fn relay(config: &Config, queues: Vec<QueueName>) -> Result<Infallible, Error> {
    let (database, publishing) = (Database::required(config)?, PublishConnection::new(config));
    database.execute(query("SELECT")).await?;
    let is_for_all = queues.is_empty();
    let upkeep = Upkeep::new(config, database, Arc::new(publishing), queues);
    let upkeep = Upkeep { turn: RELAY_TURN, ..upkeep };
    let discovering = async {
        loop {
            if is_for_all
                && let Some(found) = upkeep.warn_of(upkeep.database.all(query(QUEUES)).await)
            {
                let found = found.iter().flat_map(|(queue,): &(String,)| queue.parse());
                *upkeep.queues.lock() = found.collect();
            }
            sleep(DISCOVERY_INTERVAL).await;
        }
    };
    Ok(tokio::join!(discovering, upkeep.run()).0)
}
