//! Steps: calls whose values are stored, so that a job pays for each once.

use std::{
    fmt,
    sync::{Arc, Once},
    time::Duration,
};

use federation_core::{JobError, JobErrorKind, internal::step_digest};
use serde::{Serialize, de::DeserializeOwned};
use tracing::{Instrument, field::Empty};
use uuid::Uuid;

use super::{
    Cached, Caching, Call, Context,
    calling::{Calling, stored_value},
    limited::Limited,
    meter::inside_step,
    report::exact_cost,
    run_steps::{Holdings, check_name, outer_holdings},
    services::LONGEST_WAIT,
};
use crate::{limits::Limit, observe::StepOutcome};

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
        let digest = check_name("step", name).and_then(|()| {
            let input = serde_json::to_string(input).map_err(|error| {
                JobError::dead_letter(format!(
                    "the input of step {name:?} cannot be written as JSON: {error}"
                ))
            })?;
            // A step that names no input must not give the value of another payload.
            Ok(step_digest(
                name,
                if input == "null" { self.envelope().payload_json() } else { &input },
            ))
        });
        StepBuilder {
            ctx: self,
            name: name.to_owned(),
            digest,
            cache_for: None,
            limited: None,
            estimate: None,
        }
    }
}

/// A step that has yet to run, from [`Context::step`].
#[must_use = "a step does nothing until it is run"]
pub struct StepBuilder<'a> {
    ctx: &'a Context,
    name: String,
    digest: Result<Uuid, JobError>,
    limited: Option<Limited>,
    estimate: Option<f64>,
    cache_for: Option<Duration>,
}

impl StepBuilder<'_> {
    /// Lets any job reuse the value for this long. Jobs that ask at once make one call.
    pub fn cache_for(self, duration: Duration) -> Self {
        Self { cache_for: Some(duration.min(LONGEST_WAIT)), ..self }
    }

    /// Makes the call wait for its turn under `limit`, which may be only a name. It takes `units`,
    /// such as its estimated tokens, or 0. The wait does not count against the job's timeout.
    pub fn limit(self, limit: impl Into<Limit>, units: u64) -> Self {
        Self { limited: Some(Limited { limit: limit.into(), units }), ..self }
    }

    /// Reserves the most that the call can cost of its batch's budget, until its cost is stored. If
    /// the budget cannot cover it, the batch pauses, and the job goes on once that is raised.
    pub fn estimate(self, amount: f64) -> Self {
        Self { estimate: Some(amount), ..self }
    }

    /// Gives the stored value, or else makes the `call` and stores its value: up to 4 MiB of JSON.
    /// Without a database it only makes the call. One that is [throttled](JobError::throttled) is made again.
    ///
    /// While Postgres is away this waits, and the job's timeout stands still. The error is the
    /// call's own or the right verdict, so pass it on with `?`.
    pub async fn run<T, F>(self, call: impl FnOnce(super::Step) -> F + Clone) -> Result<T, JobError>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, JobError>>,
    {
        let (ctx, name, digest) = (self.ctx, &self.name, self.digest.clone()?);
        ctx.expect_to_go_on()?;
        let outer = outer_holdings();
        let holdings = outer.clone().unwrap_or_default();
        let limit = self.limited.as_ref().map(|it| &it.limit);
        let holdings = holdings.with(name, limit, self.estimate.is_some())?.into();
        let (busy, shared) = (ctx.0.steps.busy(), ctx.0.steps.begin(digest)?);
        let this = &self;
        let obtain = move || async move {
            let mut calling = match this.find(digest, holdings).await? {
                Found::Value(value) => return Ok(value),
                Found::Nothing(calling) => calling,
            };
            this.reserve(calling.id).await?;
            let step = calling.step.clone();
            let once = move || {
                let (call, step) = (call.clone(), step.clone());
                inside_step(step.clone(), async move { call(step).await })
            };
            let value = ctx
                .call_limited(name, this.limited.clone(), &calling.step, Some(&calling), once)
                .await
                .and_then(|it| encode(name, &it));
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
        let value = shared.get_or_try_init(obtain).instrument(span).await;
        drop(busy);
        // The error ends the run, which must not cut off the calls beside this one.
        let is_pause = |error: &JobError| {
            matches!(error.kind(), JobErrorKind::Snooze | JobErrorKind::Unavailable)
        };
        if value.as_ref().is_err_and(is_pause) && outer.is_none() {
            ctx.0.steps.idle().await;
        }
        let value = value?;
        ctx.0.services.report.forced().map_or(Ok(()), Err)?;
        // The first run decodes its value too, so that it gets what a later run would.
        serde_json::from_slice(value).map_err(|error| {
            JobError::dead_letter(format!(
                "the stored value of step {name:?} does not decode ({error}): to call it again, \
                 give the step another name"
            ))
        })
    }

    async fn find(&self, digest: Uuid, holdings: Arc<Holdings>) -> Result<Found<'_>, JobError> {
        let (ctx, id) = (self.ctx, Uuid::now_v7());
        let caching = self.cache_for.map(|duration| Caching { digest, duration });
        let calling = |turn| Calling::new(ctx, &self.name, digest, id, caching, turn, holdings);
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
        let stored = ctx.retrying(|| steps.find(digest)).await?;
        let value = match (stored, caching) {
            (Some(value), _) => value,
            (None, None) => return Ok(Found::Nothing(calling(None).into())),
            (None, Some(caching)) => {
                match ctx.unless_interrupted(ctx.retrying(|| steps.ask_cache(caching, id))).await? {
                    Cached::Turn(turn) => return Ok(Found::Nothing(calling(Some(turn)).into())),
                    // The job keeps a copy, so that it gets the same value after the cache's has expired.
                    Cached::Value(value) => {
                        let copy = Call::copy(&self.name, digest, value.clone());
                        stored_value(ctx, steps.record(copy)).await?.unwrap_or(value)
                    }
                }
            }
        };
        ctx.observe_free_step(&self.name, StepOutcome::Reused);
        Ok(Found::Value(value))
    }

    async fn reserve(&self, call: Uuid) -> Result<(), JobError> {
        let (ctx, estimate) = (self.ctx, self.estimate.map(exact_cost).transpose()?);
        let Some(steps) = ctx.0.services.steps.as_deref() else { return Ok(()) };
        match ctx.unless_interrupted(ctx.retrying(|| steps.reserve(call, estimate))).await? {
            true => Ok(()),
            // The batch is paused, so the job waits in the ledger.
            false => Err(JobError::snooze(Duration::ZERO)),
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

enum Found<'a> {
    Value(Vec<u8>),
    Nothing(Box<Calling<'a>>),
}

impl fmt::Debug for StepBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
