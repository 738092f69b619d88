//! What a step's call reports that it has cost and used.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use federation_core::{JobError, JobErrorKind};
use parking_lot::Mutex;
use rust_decimal::{Decimal, RoundingStrategy};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Context,
    report::exact_cost,
    run_steps::{Holdings, holding},
    services::Taken,
};

const MAX_USAGE_KINDS: usize = 32;
const MAX_USAGE_NAME_BYTES: usize = 64;

/// One call of a step, as [`StepBuilder::run`](crate::StepBuilder::run) gives it to your function.
#[derive(Clone)]
pub struct Step {
    key: Uuid,
    name: Arc<str>,
    ctx: Context,
    pub(super) holdings: Arc<Holdings>,
    /// `None` once the call has ended.
    spent: Arc<Mutex<Option<Spent>>>,
}

#[derive(Default)]
pub(super) struct Spent {
    pub cost: Decimal,
    pub usage: BTreeMap<String, u64>,
    pub taken: Option<Taken>,
    units: Option<u64>,
    /// When the latest try began, unless that was refused.
    began: Option<Instant>,
}

impl Spent {
    /// How long the call took, if one was made.
    pub(super) fn elapsed(&self) -> Option<Duration> {
        self.began.map(|at| at.elapsed()).or((!self.cost.is_zero()).then_some(Duration::ZERO))
    }
}

impl Step {
    pub(super) fn new(key: Uuid, name: &str, ctx: &Context, holdings: Arc<Holdings>) -> Self {
        Self {
            key,
            name: name.into(),
            ctx: ctx.clone(),
            holdings,
            spent: Arc::new(Mutex::new(Some(Spent::default()))),
        }
    }

    /// One call that stands for all of `steps`.
    pub(super) fn of_all<'a>(first: &Self, steps: impl Iterator<Item = &'a Self>) -> Self {
        let mut holdings = Holdings::clone(&first.holdings);
        holdings.depth += 1;
        let keys: Vec<_> = steps.flat_map(|step| step.key.into_bytes()).collect();
        Self::new(
            Uuid::new_v5(&Uuid::NAMESPACE_OID, &keys),
            &first.name,
            &first.ctx,
            holdings.into(),
        )
    }

    pub(super) fn context(&self) -> &Context {
        &self.ctx
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.spent, &other.spent)
    }

    /// A key for the service that you call, so that it can recognise a call that a crash has
    /// repeated. It is the same in every attempt, and differs by job, name and input.
    pub fn idempotency_key(&self) -> String {
        self.key.to_string()
    }

    /// Adds to the call's cost, which is stored with its value, or with its failure. An amount that
    /// is negative or not finite parks the job.
    pub fn add_cost(&self, amount: f64) {
        match exact_cost(amount) {
            Ok(amount) => self.add_exact_cost(amount),
            Err(error) => self.ctx.0.services.report.force(error),
        }
    }

    fn add_exact_cost(&self, amount: Decimal) {
        match &mut *self.spent.lock() {
            Some(spent) => spent.cost = spent.cost.saturating_add(amount),
            None => self.ctx.0.services.report.add_exact_cost(amount),
        }
    }

    /// Corrects the units that the call took of its [limit](crate::StepBuilder::limit).
    pub fn set_units(&self, units: u64) {
        self.spent.lock().iter_mut().for_each(|spent| spent.units = Some(units));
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
        self.ctx
            .0
            .services
            .report
            .force(JobError::dead_letter(format!("{fault}, so {name:?} cannot be counted")));
    }

    pub(super) fn begin_try(&self) {
        self.spent.lock().iter_mut().for_each(|spent| spent.began = Some(Instant::now()));
    }

    /// Returns the units that it says it has used.
    pub(super) fn end_try(
        &self,
        error: Option<&JobError>,
        limit: Option<&str>,
        estimate: u64,
    ) -> Option<u64> {
        let mut spent = self.spent.lock();
        let spent = spent.as_mut()?;
        spent.began.take_if(|_| {
            error.is_some_and(|it| {
                matches!(it.kind(), JobErrorKind::Throttled | JobErrorKind::Snooze)
            })
        });
        spent.taken = limit
            .map(|limit| Taken { limit: limit.into(), units: spent.units.unwrap_or(estimate) });
        spent.units.take()
    }

    /// Takes what the tries so far have cost, if anything.
    pub(super) fn take_spent(&self) -> Option<Spent> {
        self.spent.lock().as_mut().filter(|it| !it.cost.is_zero()).map(std::mem::take)
    }

    /// Ends the call, and gives each of `steps` an equal share. The first gets what does not divide.
    pub(super) fn share_between(&self, steps: &[&Self]) {
        let (Spent { cost, usage, .. }, count) = (self.end(), steps.len() as u64);
        let share = cost
            .checked_div(count.into())
            .unwrap_or_default()
            .round_dp_with_strategy(12, RoundingStrategy::ToZero);
        for (step, number) in steps.iter().zip(0..) {
            step.add_exact_cost(if number == 0 {
                cost - share * Decimal::from(count - 1)
            } else {
                share
            });
            for (name, amount) in &usage {
                step.add_usage(name, amount / count + u64::from(number < amount % count));
            }
        }
    }

    pub(super) fn end(&self) -> Spent {
        self.spent.lock().take().unwrap_or_default()
    }
}

/// Runs `work` as part of the call of `step`.
pub async fn inside_step<T>(step: Step, work: impl Future<Output = T>) -> T {
    holding(step.holdings, work).await
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("idempotency_key", &self.key).finish_non_exhaustive()
    }
}
