//! One call of a step, from its reservation to its record.

use std::sync::Arc;

use federation_core::{
    JobError,
    internal::{cancelled_error, uuid_of},
};
use rust_decimal::prelude::ToPrimitive;
use tracing::Span;
use uuid::Uuid;

use super::{Caching, Call, Context, Reply, Step, Turn, run_steps::Holdings};
use crate::observe::{Event, StepOutcome};

/// Waits for a write, whatever the worker is told meanwhile, since the value was paid for.
pub(super) async fn stored_value(
    ctx: &Context,
    writing: Reply<'static, Option<Vec<u8>>>,
) -> Result<Option<Vec<u8>>, JobError> {
    let _pause = ctx.0.clock.pause();
    writing.await.map_err(JobError::dead_letter)
}

/// A call in flight. If it is dropped, what it has cost is stored as a failure.
pub(super) struct Calling<'a> {
    ctx: &'a Context,
    pub id: Uuid,
    pub step: Step,
    /// `None` once it has ended.
    call: Option<Call>,
}

impl<'a> Calling<'a> {
    pub(super) fn new(
        ctx: &'a Context,
        name: &str,
        digest: Uuid,
        id: Uuid,
        caching: Option<Caching>,
        turn: Option<Turn>,
        holdings: Arc<Holdings>,
    ) -> Self {
        let key =
            Uuid::new_v5(&uuid_of(ctx.id()), format!("step/{}/{digest}", ctx.origin()).as_bytes());
        let call = Call {
            id: Some(id),
            attempt: ctx.attempt(),
            caching,
            _turn: turn,
            ..Call::copy(name, digest, Vec::new())
        };
        Self { ctx, id, step: Step::new(key, name, ctx, holdings), call: Some(call) }
    }

    /// Begins the write, if there is anything to write and a database to take it.
    fn end(&mut self, value: Result<Vec<u8>, String>) -> Option<Reply<'static, Option<Vec<u8>>>> {
        let (call, spent) = (self.call.take()?, self.step.end());
        let outcome = if value.is_ok() { StepOutcome::Called } else { StepOutcome::Failed };
        let call = Call {
            value,
            was_made: spent.elapsed().is_some(),
            elapsed: spent.elapsed().unwrap_or_default(),
            cost: spent.cost,
            usage: spent.usage,
            taken: spent.taken,
            ..call
        };
        if call.was_made {
            self.ctx.observe_step(&call, outcome);
        }
        Some(self.ctx.0.services.steps.as_ref()?.record(call))
    }

    /// Stores what a throttled try has cost as a failed call, so that the budget counts it before the next try.
    pub(super) async fn waste_try(&self, error: &JobError) -> Result<(), JobError> {
        let (Some(own), Some(spent)) = (&self.call, self.step.take_spent()) else { return Ok(()) };
        let call = Call {
            id: Some(Uuid::now_v7()),
            was_made: true,
            attempt: own.attempt,
            value: Err(error.to_string()),
            cost: spent.cost,
            usage: spent.usage,
            ..Call::copy(&own.name, own.digest, Vec::new())
        };
        self.ctx.observe_step(&call, StepOutcome::Failed);
        let Some(steps) = &self.ctx.0.services.steps else { return Ok(()) };
        stored_value(self.ctx, steps.record(call)).await.map(drop)
    }

    /// Returns the value that stands, which is another run's if that was stored first.
    pub(super) async fn finish(
        &mut self,
        value: Result<Vec<u8>, JobError>,
    ) -> Result<Vec<u8>, JobError> {
        let Some(writing) = self.end(value.clone().map_err(|error| error.to_string())) else {
            return value;
        };
        stored_value(self.ctx, writing).await?.map_or(value, Ok)
    }
}

impl Drop for Calling<'_> {
    fn drop(&mut self) {
        // The write goes on by itself.
        drop(self.end(Err("the call was cut off before it returned".into())));
    }
}

impl Context {
    /// A run that is over must not begin a call.
    pub(super) fn expect_to_go_on(&self) -> Result<(), JobError> {
        let cancelled = self.is_cancelled().then(cancelled_error);
        cancelled.or(self.0.services.report.forced()).map_or(Ok(()), Err)
    }

    /// Tells of an outcome that has cost nothing.
    pub(super) fn observe_free_step(&self, name: &str, outcome: StepOutcome) {
        self.observe_step(&Call::copy(name, Uuid::nil(), Vec::new()), outcome);
    }

    fn observe_step(&self, call: &Call, outcome: StepOutcome) {
        let (span, cost) = (Span::current(), call.cost.to_f64().unwrap_or_default());
        span.record("outcome", outcome.name()).record("cost", cost);
        for name in ["input_tokens", "output_tokens"] {
            let tokens = call.usage.get(name).and_then(|it| i64::try_from(*it).ok());
            span.record(&*format!("gen_ai.usage.{name}"), tokens);
        }
        let (job, step, usage) =
            (self.0.services.job.clone(), call.name.clone(), call.usage.clone());
        let event = Event::StepFinished { job, step, outcome, elapsed: call.elapsed, cost, usage };
        self.0.services.observer.emit(event);
    }
}
