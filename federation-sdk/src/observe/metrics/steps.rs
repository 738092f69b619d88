//! The metrics of steps.

use std::{collections::HashSet, sync::atomic::AtomicU64};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::{BUCKET_SECONDS, Labels, labels};
use crate::observe::{Event, StepOutcome};

/// A name may hold a page's number, and each name is a series.
const MAX_NAMES: usize = 200;

pub(super) struct StepMetrics {
    steps: Family<Labels, Counter>,
    time: Family<Labels, Histogram>,
    cost: Family<Labels, Counter<f64, AtomicU64>>,
    usage: Family<Labels, Counter>,
    names: Mutex<HashSet<String>>,
}

impl StepMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let (steps, cost, usage, names) = <_>::default();
        let time =
            Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(BUCKET_SECONDS));
        let metrics = Self { steps, time, cost, usage, names };
        registry.register("steps", "Steps that ended, by outcome", metrics.steps.clone());
        registry.register("step_seconds", "How long steps' calls took", metrics.time.clone());
        registry.register("step_cost", "What steps' calls cost", metrics.cost.clone());
        registry.register("step_usage", "What steps' calls used, by kind", metrics.usage.clone());
        metrics
    }

    pub(super) fn observe(&self, event: &Event) {
        let Event::StepFinished { job, step, outcome, elapsed, cost, usage } = event else {
            return;
        };
        let step = ("step", &*self.label(step));
        self.steps.get_or_create(&labels(&job.queue, [step, ("outcome", outcome.name())])).inc();
        if matches!(outcome, StepOutcome::Called | StepOutcome::Failed) {
            self.time.get_or_create(&labels(&job.queue, [step])).observe(elapsed.as_secs_f64());
            self.cost.get_or_create(&labels(&job.queue, [step])).inc_by(*cost);
        }
        for (kind, amount) in usage {
            self.usage
                .get_or_create(&labels(&job.queue, [step, ("kind", &self.label(kind))]))
                .inc_by(*amount);
        }
    }

    /// The encoder escapes nothing.
    fn label(&self, name: &str) -> String {
        let (label, mut names) = (name.replace(['"', '\\'], "_"), self.names.lock());
        if names.len() < MAX_NAMES {
            names.insert(label.clone());
        }
        if names.contains(&label) { label } else { "other".into() }
    }
}
