//! How a worker's queue takes part in the fleet.

use std::sync::Arc;

use federation_core::QueueName;

use super::{Holds, QueueReport};

/// A pause that binds a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PauseOrder {
    pub id: i64,
    pub actor: String,
    pub reason: Option<String>,
}

/// One worker's slots on one queue, as the process's reporter sees them. No method may wait.
pub(crate) trait Participant: Send + Sync {
    fn queue(&self) -> &QueueName;

    fn holds(&self) -> &Arc<Holds>;

    fn report(&self) -> QueueReport;

    /// Replaces the pauses that bind the queue. Returns whether they have changed.
    fn obey(&self, pauses: Vec<PauseOrder>) -> bool;

    /// Lets the slots take their first jobs, since the orders have been read.
    fn start(&self);

    /// A report has been stored. `silent_workers` is how many of the queue's workers were
    /// silent at the last count.
    fn reported(&self, silent_workers: u32);
}
