//! What a step's call reports that it has cost and used.

use std::{collections::BTreeMap, fmt, sync::Arc};

use federation_core::JobError;
use parking_lot::Mutex;
use rust_decimal::Decimal;
use uuid::Uuid;

use super::{RunReport, report::exact_cost};

const MAX_USAGE_KINDS: usize = 32;
const MAX_USAGE_NAME_BYTES: usize = 64;

/// One call of a step, as [`StepBuilder::run`](crate::StepBuilder::run) gives it to your function.
#[derive(Clone)]
pub struct Step {
    key: Uuid,
    report: Arc<RunReport>,
    /// `None` once the call has ended.
    spent: Arc<Mutex<Option<Spent>>>,
}

#[derive(Default)]
pub(super) struct Spent {
    pub cost: Decimal,
    pub usage: BTreeMap<String, u64>,
}

impl Step {
    pub(super) fn new(key: Uuid, report: Arc<RunReport>) -> Self {
        Self { key, report, spent: Arc::new(Mutex::new(Some(Spent::default()))) }
    }

    /// A key for the service that you call, so that it can recognise a call that a crash has
    /// repeated. It is the same in every attempt, and differs by job, name and input.
    pub fn idempotency_key(&self) -> String {
        self.key.to_string()
    }

    /// Adds to the call's cost, which is stored with its value, or with its failure. An amount that
    /// is negative or not finite parks the job.
    pub fn add_cost(&self, amount: f64) {
        match (&mut *self.spent.lock(), exact_cost(amount)) {
            (Some(spent), Ok(amount)) => spent.cost = spent.cost.saturating_add(amount),
            _ => self.report.add_cost(amount),
        }
    }

    /// Adds to a count of what the call has used. `input_tokens` and `output_tokens` get
    /// OpenTelemetry's names in its span. A name is up to 64 ASCII letters, digits and `_.-`.
    pub fn add_usage(&self, name: &str, amount: u64) {
        let mut spent = self.spent.lock();
        let Some(Spent { usage, .. }) = &mut *spent else { return };
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_.-".contains(&it));
        let fault = if !is_plain || !(1..=MAX_USAGE_NAME_BYTES).contains(&name.len()) {
            "a usage's name is 1 to 64 ASCII letters, digits and _ . -"
        } else if usage.len() == MAX_USAGE_KINDS && !usage.contains_key(name) {
            "a call has at most 32 kinds of usage"
        } else {
            let total = usage.entry(name.to_owned()).or_default();
            *total = total.saturating_add(amount);
            return;
        };
        self.report.force(JobError::dead_letter(format!("{fault}, so {name:?} cannot be counted")));
    }

    pub(super) fn end(&self) -> Spent {
        self.spent.lock().take().unwrap_or_default()
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("idempotency_key", &self.key).finish_non_exhaustive()
    }
}
