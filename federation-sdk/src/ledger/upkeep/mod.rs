//! Upkeep, which takes the place of a daemon. Every worker with a database does it for
//! its own queues, and any number may try at once.
//!
//! | Loop | Does | Waits for |
//! |---|---|---|
//! | `poll` | finds what is due, once a second | Postgres |
//! | `send` | feeds the queues that the others name | the broker |
//! | `chores` | leases, joins and pruning, in one process at a time | both |
//! | `listen` | hurries the poll, in one process for each queue | Postgres |

mod chores;
mod listen;
mod poll;
mod relay;
mod unclaimed;

use std::{collections::HashSet, hash::Hash, sync::Arc, time::Duration};

use federation_core::QueueName;
use parking_lot::Mutex;
pub use relay::relay;
use tokio::{sync::Notify, time::Instant};

use super::{
    BatchQueue,
    feed::{Refill, feed},
};
use crate::{config::Config, error::Error, postgres::Database, publish::PublishConnection};

/// The least time between two rounds of one queue's chores, in a worker.
const WORKER_TURN: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Upkeep {
    config: Config,
    database: Database,
    publishing: Arc<PublishConnection>,
    queues: Mutex<Vec<QueueName>>,
    turn: Duration,
    hurry: Notify,
    to_feed: Pending<BatchQueue>,
    chores_due: Pending<QueueName>,
    /// Told when a queue has no listener in any process.
    unheard: Notify,
    last_warning: Mutex<Option<Instant>>,
}

impl Upkeep {
    pub(super) fn new(
        config: &Config,
        database: Database,
        publishing: Arc<PublishConnection>,
        queues: Vec<QueueName>,
    ) -> Self {
        Self {
            config: config.clone(),
            database,
            publishing,
            queues: queues.into(),
            turn: WORKER_TURN,
            hurry: Notify::new(),
            to_feed: <_>::default(),
            chores_due: <_>::default(),
            unheard: Notify::new(),
            last_warning: <_>::default(),
        }
    }

    /// Runs until it is dropped. The loops are apart so that an outage of the broker
    /// stops only those that need it.
    pub(super) async fn run(&self) {
        tokio::join!(self.poll(), self.send(), self.chores(), self.listen());
    }

    async fn send(&self) {
        loop {
            for place in self.to_feed.take().await {
                let sending = async {
                    // The feed locks rows, so it begins only when the broker is there to take them.
                    self.publishing.expect_queue(&place.queue).await?;
                    feed(&self.database, &self.publishing, &place, Refill::AtAQuarter).await
                };
                self.warn_of(sending.await);
            }
        }
    }

    /// Every loop tries again by itself, so an outage is logged only once a minute.
    fn warn_of<T>(&self, result: Result<T, Error>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let mut last = self.last_warning.lock();
        if last.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            tracing::warn!(%error, "the ledger's upkeep failed, and will try again");
            *last = Some(Instant::now());
        }
        None
    }
}

/// Work that one loop hands to another. Asking twice counts once.
struct Pending<T> {
    items: Mutex<HashSet<T>>,
    added: Notify,
}

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self { items: <_>::default(), added: Notify::new() }
    }
}

impl<T: Eq + Hash> Pending<T> {
    fn add(&self, item: T) {
        self.items.lock().insert(item);
        self.added.notify_one();
    }

    async fn take(&self) -> HashSet<T> {
        self.added.notified().await;
        std::mem::take(&mut self.items.lock())
    }
}
