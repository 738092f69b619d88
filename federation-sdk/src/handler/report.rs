//! What passes between a running handler and its worker without either one waiting.

use std::time::Duration;

use federation_core::{JobResult, Progress, internal::cancelled_error};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// How long a handler may go on after its job was cancelled.
const CANCEL_GRACE: Duration = Duration::from_secs(10);
/// Keeps the sum of any batch's costs within what an `f64` can hold.
const MAX_COST: f64 = 1e100;

/// Why a run must end early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Interruption {
    Cancelled,
    /// The ledger has given the job to another run.
    LeaseLost,
}

/// One run's progress, cost and result, and any order to end it.
#[derive(Debug, Default)]
pub(crate) struct RunReport {
    notes: Mutex<Notes>,
    interrupted: CancellationToken,
}

#[derive(Debug, Default)]
struct Notes {
    progress: Option<Progress>,
    cost: f64,
    result: Option<String>,
    interruption: Option<Interruption>,
    /// Whether the run was interrupted before the handler returned. `None` until it has.
    was_cut_short: Option<bool>,
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
impl RunReport {
    pub(crate) fn progress(&self) -> Option<Progress> {
        self.notes.lock().progress.clone()
    }

    /// What this run has cost so far.
    pub(crate) fn cost(&self) -> f64 {
        self.notes.lock().cost
    }

    /// The result, as JSON.
    pub(crate) fn result(&self) -> Option<String> {
        self.notes.lock().result.clone()
    }

    pub(super) fn set_progress(&self, progress: Progress) {
        self.notes.lock().progress = Some(progress);
    }

    pub(super) fn add_cost(&self, amount: f64) {
        let mut notes = self.notes.lock();
        notes.cost = (notes.cost + amount).min(MAX_COST);
    }

    pub(super) fn set_result(&self, json: String) {
        self.notes.lock().result = Some(json);
    }

    /// Asks the run to end. The first cause stands.
    pub(crate) fn interrupt(&self, cause: Interruption) {
        self.notes.lock().interruption.get_or_insert(cause);
        self.interrupted.cancel();
    }

    pub(super) fn interruption(&self) -> Option<Interruption> {
        self.notes.lock().interruption
    }

    pub(super) async fn interrupted(&self) {
        self.interrupted.cancelled().await;
    }

    /// Resolves when an interrupted handler must be dropped.
    pub(super) async fn grace_ended(&self) {
        self.interrupted().await;
        tokio::time::sleep(CANCEL_GRACE).await;
    }

    /// The verdict of a run that returned `result`. A handler that was interrupted may have
    /// stopped early, so its `Ok` does not count.
    pub(super) fn verdict(&self, result: JobResult) -> JobResult {
        let mut notes = self.notes.lock();
        let is_interrupted = notes.interruption.is_some();
        match *notes.was_cut_short.get_or_insert(is_interrupted)
            || is_interrupted && result.is_err()
        {
            true => Err(cancelled_error()),
            false => result,
        }
    }
}
