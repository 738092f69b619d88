//! Steps: calls whose values are stored, so that a job pays for each once.

use std::{fmt, sync::Once, time::Duration};

use federation_core::{
    JobError,
    internal::{cancelled_error, step_digest, uuid_of},
};
use rust_decimal::prelude::ToPrimitive;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;
use tracing::{Instrument, Span, field::Empty};
use uuid::Uuid;

use super::{
    Cached, Caching, Call, Context, Reply, Step, Steps, Turn,
    run_steps::{check_name, inside_step},
    services::LONGEST_WAIT,
};
use crate::observe::{Event, StepOutcome};

const MAX_VALUE_BYTES: usize = 4 * 1024 * 1024;

impl Context {
    /// Begins a step: a costly call whose value is stored, and is not paid for again when the job
    /// runs again. It is known by its `name` and its `input`, so give it all that the value depends
    /// on. With `&()` as its input, it depends on the job's payload.
    ///
    /// ```no_run
    /// # use federation_sdk::*;
    /// # struct Reply { text: String, price: f64, tokens: u64 }
    /// # async fn ask(_: &str, _: &str) -> std::io::Result<Reply> { unimplemented!() }
    /// # async fn example(ctx: &Context, prompt: &str, page: &str) -> JobResult {
    /// let summary: String = ctx
    ///     .step("summarise", &(prompt, page))
    ///     .run(|step| async move {
    ///         let reply = ask(prompt, page).await?;
    ///         step.add_cost(reply.price);
    ///         step.add_usage("output_tokens", reply.tokens);
    ///         Ok(reply.text)
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn step<I: Serialize + ?Sized>(&self, name: &str, input: &I) -> StepBuilder<'_> {
        let digests = check_name("step", name).and_then(|()| {
            let input = serde_json::to_string(input).map_err(|error| {
                JobError::dead_letter(format!(
                    "the input of step {name:?} cannot be written as JSON: {error}"
                ))
            })?;
            let shared = step_digest(name, &input);
            // After an edit of the payload, a step that names no input must not give its old value.
            let own = (input == "null").then(|| step_digest(name, self.envelope().payload_json()));
            Ok(Digests { shared, own: own.unwrap_or(shared) })
        });
        StepBuilder { ctx: self, name: name.to_owned(), digests, cache_for: None }
    }
}

#[derive(Clone, Copy)]
struct Digests {
    /// What its job knows it by.
    own: Uuid,
    /// What the cache knows it by.
    shared: Uuid,
}

/// A step that has yet to run, from [`Context::step`].
#[must_use = "a step does nothing until it is run"]
pub struct StepBuilder<'a> {
    ctx: &'a Context,
    name: String,
    digests: Result<Digests, JobError>,
    cache_for: Option<Duration>,
}

impl StepBuilder<'_> {
    /// Lets any job reuse the value for this long. Jobs that ask at once make one call.
    pub fn cache_for(self, duration: Duration) -> Self {
        Self { cache_for: Some(duration.min(LONGEST_WAIT)), ..self }
    }

    /// Gives the stored value, or else makes the `call` and stores its value: up to 4 MiB of JSON.
    /// Without a database it only makes the call.
    ///
    /// While Postgres is away this waits, and the job's timeout stands still. The error is the
    /// call's own or the right verdict, so pass it on with `?`.
    pub async fn run<T, F>(self, call: impl FnOnce(Step) -> F) -> Result<T, JobError>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, JobError>>,
    {
        let (ctx, name, digests) = (self.ctx, &self.name, self.digests.clone()?);
        ctx.expect_to_go_on()?;
        let (_busy, shared) = (ctx.0.steps.busy(), ctx.0.steps.begin(digests.own)?);
        let obtain = async || {
            let mut calling = match self.find(digests).await? {
                Found::Value(value) => return Ok(value),
                Found::Nothing(calling) => calling,
            };
            let step = calling.step.clone();
            let value =
                inside_step(async { call(step).await }).await.and_then(|it| encode(name, &it));
            calling.finish(value).await
        };
        let span = tracing::info_span!(
            "step",
            step = name,
            outcome = Empty,
            cost = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
        );
        let value = shared.get_or_try_init(obtain).instrument(span).await?;
        ctx.0.services.report.forced().map_or(Ok(()), Err)?;
        // The first run decodes its value too, so that it gets what a later run would.
        serde_json::from_slice(value).map_err(|error| {
            JobError::dead_letter(format!(
                "the stored value of step {name:?} does not decode ({error}): to call it again, \
                 give the step another name"
            ))
        })
    }

    async fn find(&self, digests: Digests) -> Result<Found<'_>, JobError> {
        let (ctx, id) = (self.ctx, Uuid::now_v7());
        let caching = self.cache_for.map(|duration| Caching { digest: digests.shared, duration });
        let calling = |turn| Calling::new(ctx, &self.name, digests.own, id, caching, turn);
        let Some(steps) = ctx.0.services.steps.as_deref() else {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "steps are not stored, so a job that runs again pays again: give the worker \
                     FEDERATION_DATABASE_URL, and the SDK's feature `postgres`"
                );
            });
            return Ok(Found::Nothing(calling(None).into()));
        };
        let stored = ctx.retrying(|| steps.find(digests.own)).await?;
        let value = match (stored, caching) {
            (Some(value), _) => value,
            (None, None) => {
                return ctx.expect_to_go_on().map(|()| Found::Nothing(calling(None).into()));
            }
            (None, Some(caching)) => match self.ask_cache(steps, caching, id).await? {
                Cached::Turn(turn) => return Ok(Found::Nothing(calling(Some(turn)).into())),
                // The job keeps a copy, so that it gets the same value after the cache's has expired.
                Cached::Value(value) => {
                    let copy = Call::copy(&self.name, digests.own, value.clone());
                    stored_value(ctx, steps.record(copy)).await?.unwrap_or(value)
                }
            },
        };
        ctx.observe_step(&Call::copy(&self.name, digests.own, Vec::new()), StepOutcome::Reused);
        Ok(Found::Value(value))
    }

    async fn ask_cache(
        &self,
        steps: &dyn Steps,
        caching: Caching,
        call: Uuid,
    ) -> Result<Cached, JobError> {
        tokio::select! {
            biased;
            cached = self.ctx.retrying(|| steps.ask_cache(caching, call)) => cached,
            () = self.ctx.cancelled() => Err(cancelled_error()),
            // The caller that it waits for may be in another process, and take long.
            () = async { self.ctx.stopping().await; tokio::time::sleep(Duration::from_secs(1)).await } => {
                Err(JobError::snooze(Duration::ZERO))
            }
        }
    }
}

fn encode(name: &str, value: &impl Serialize) -> Result<Vec<u8>, JobError> {
    let fault = match serde_json::to_vec(value) {
        Ok(json) if json.len() <= MAX_VALUE_BYTES => return Ok(json),
        Ok(json) => format!(
            "is {} bytes, over the limit of 4 MiB: store the data elsewhere, and return its address",
            json.len()
        ),
        Err(error) => format!("cannot be written as JSON: {error}"),
    };
    Err(JobError::dead_letter(format!("the value of step {name:?} {fault}")))
}

/// Waits for a write, whatever the worker is told meanwhile, since the value was paid for.
async fn stored_value(
    ctx: &Context,
    writing: Reply<'static, Option<Vec<u8>>>,
) -> Result<Option<Vec<u8>>, JobError> {
    let _pause = ctx.0.clock.pause();
    writing.await.map_err(JobError::dead_letter)
}

enum Found<'a> {
    Value(Vec<u8>),
    Nothing(Box<Calling<'a>>),
}

/// A call in flight. If it is dropped, what it has cost is stored as a failure.
struct Calling<'a> {
    ctx: &'a Context,
    step: Step,
    began: Instant,
    /// `None` once it has ended.
    call: Option<Call>,
}

impl<'a> Calling<'a> {
    fn new(
        ctx: &'a Context,
        name: &str,
        digest: Uuid,
        id: Uuid,
        caching: Option<Caching>,
        turn: Option<Turn>,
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
        Self {
            ctx,
            step: Step::new(key, ctx.0.services.report.clone()),
            began: Instant::now(),
            call: Some(call),
        }
    }

    /// Begins the write, if there is anything to write and a database to take it.
    fn end(&mut self, value: Result<Vec<u8>, String>) -> Option<Reply<'static, Option<Vec<u8>>>> {
        let (call, spent) = (self.call.take()?, self.step.end());
        let outcome = if value.is_ok() { StepOutcome::Called } else { StepOutcome::Failed };
        let call = Call {
            value,
            cost: spent.cost,
            usage: spent.usage,
            elapsed: self.began.elapsed(),
            ..call
        };
        self.ctx.observe_step(&call, outcome);
        Some(self.ctx.0.services.steps.as_ref()?.record(call))
    }

    /// Returns the value that stands, which is another run's if that was stored first.
    async fn finish(&mut self, value: Result<Vec<u8>, JobError>) -> Result<Vec<u8>, JobError> {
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

impl fmt::Debug for StepBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
