//! What passes between a running handler and its worker without either one waiting.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use federation_core::{JobError, JobErrorKind, JobResult, Progress, internal::cancelled_error};
use parking_lot::Mutex;
use rust_decimal::Decimal;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::process::JobLog;

/// How long a handler may go on after its job was cancelled.
const CANCEL_GRACE: Duration = Duration::from_secs(10);
/// Keeps any sum of costs within what a `Decimal` can hold.
const MAX_COST: f64 = 1e18;

/// Why a run must end early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Interruption {
    Cancelled,
    /// The ledger has given the job to another run.
    LeaseLost,
}

/// A signal counts for more, since it can also wake a job that sleeps beside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WaitsFor {
    Sleep,
    Signal,
}

/// A wait that is not over.
#[derive(Debug, Clone, Copy)]
pub(super) struct Suspension {
    waits_for: WaitsFor,
    until: Instant,
}

impl Suspension {
    pub(super) fn new(waits_for: WaitsFor, time_left: Duration) -> Self {
        Self { waits_for, until: Instant::now() + time_left }
    }
}

/// One run's progress, cost, log and result, and any order to end it.
#[derive(Debug, Default)]
pub(crate) struct RunReport {
    notes: Mutex<Notes>,
    interrupted: CancellationToken,
    pub log: JobLog,
}

#[derive(Debug, Default)]
struct Notes {
    progress: Option<Progress>,
    cost: Decimal,
    result: Option<String>,
    interruption: Option<Interruption>,
    /// Whether the run was interrupted before the handler returned. `None` until it has.
    was_cut_short: Option<bool>,
    open_waits: Vec<Weak<Suspension>>,
    waits_for: Option<WaitsFor>,
    /// The run's verdict, even if the handler drops this error and goes on.
    forced: Option<JobError>,
}

/// The amount as its author would write it, so that sums are exact.
pub(super) fn exact_cost(amount: f64) -> Result<Decimal, JobError> {
    let exact = (0.0..=MAX_COST).contains(&amount).then(|| amount.abs().to_string().parse().ok());
    exact.flatten().ok_or_else(|| {
        JobError::dead_letter(format!("a cost is a number from 0 to 1e18, and not {amount:?}"))
    })
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
impl RunReport {
    pub(crate) fn progress(&self) -> Option<Progress> {
        self.notes.lock().progress.clone()
    }

    /// What this run has cost so far, outside its steps.
    pub(crate) fn cost(&self) -> Decimal {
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
        match exact_cost(amount) {
            Ok(amount) => self.add_exact_cost(amount),
            Err(error) => self.force(error),
        }
    }

    pub(super) fn add_exact_cost(&self, amount: Decimal) {
        let mut notes = self.notes.lock();
        notes.cost = notes.cost.saturating_add(amount);
    }

    pub(super) fn set_result(&self, json: String) {
        self.notes.lock().result = Some(json);
    }

    /// Decides how the run ends. The first verdict stands.
    pub(crate) fn force(&self, verdict: JobError) {
        self.notes.lock().forced.get_or_insert(verdict);
    }

    pub(super) fn forced(&self) -> Option<JobError> {
        self.notes.lock().forced.clone()
    }

    /// The wait counts for as long as the returned value lives.
    pub(super) fn note_wait(&self, wait: Suspension) -> Arc<Suspension> {
        let wait = Arc::new(wait);
        self.notes.lock().open_waits.push(Arc::downgrade(&wait));
        wait
    }

    /// Ends the run until the first of its open waits is over, and returns that verdict.
    pub(super) fn suspend(&self, own: Arc<Suspension>) -> JobError {
        let mut notes = self.notes.lock();
        let open: Vec<_> = notes.open_waits.iter().filter_map(Weak::upgrade).collect();
        let until = open.iter().map(|wait| wait.until).fold(own.until, Instant::min);
        notes.waits_for = open.iter().map(|wait| wait.waits_for).max().max(notes.waits_for);
        // The ledger keeps whole milliseconds, and the job must not come back early.
        let wait = until.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        notes.forced.get_or_insert(JobError::snooze(wait)).clone()
    }

    /// Set if a wait has ended the run.
    pub(crate) fn waits_for(&self) -> Option<WaitsFor> {
        self.notes.lock().waits_for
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
        let is_fatal = result.as_ref().is_err_and(|error| error.kind() == JobErrorKind::DeadLetter);
        let result = notes.forced.clone().filter(|_| !is_fatal).map_or(result, Err);
        match *notes.was_cut_short.get_or_insert(is_interrupted)
            || is_interrupted && result.is_err()
        {
            true => Err(cancelled_error()),
            false => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn costs_add_up_as_they_were_written(millionths in proptest::collection::vec(0i64..1 << 40, 0..50)) {
            let report = RunReport::default();
            millionths.iter().for_each(|it| report.add_cost(*it as f64 / 1e6));
            prop_assert_eq!(report.cost(), Decimal::new(millionths.iter().sum(), 6));
        }

        #[test]
        fn any_number_is_a_cost_or_an_error(amount: f64) {
            prop_assert_eq!(exact_cost(amount).is_ok(), (0.0..=MAX_COST).contains(&amount));
        }
    }
}
