//! Makes a call under a limit, and again while its service throttles it.

use std::time::Duration;

use federation_core::{
    JobError, JobErrorKind,
    internal::{Waiters, cancelled_error},
};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::{Context, Step, calling::Calling};
use crate::{
    limits::{Limit, Limiter, Permit, Request},
    observe::StepOutcome,
};

/// A call that is throttled so often, over so long, gives its job back as unavailable.
const MAX_THROTTLES: u32 = 5;
const PATIENCE: Duration = Duration::from_secs(120);
/// How long a step goes on waiting for others once its worker is asked to stop.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// After a longer wait for a permit, the batch may have been paused or spent its budget.
const BRIEF_WAIT: Duration = Duration::from_millis(50);

/// What a call takes of which limit.
#[derive(Clone)]
pub(super) struct Limited {
    pub limit: Limit,
    pub units: u64,
}

impl Context {
    /// A call of the step `name` that names no limit gets one of its own, once it has been throttled.
    pub(super) async fn call_limited<T, F: Future<Output = Result<T, JobError>>>(
        &self,
        name: &str,
        limited: Option<Limited>,
        step: &Step,
        calling: Option<&Calling<'_>>,
        mut call: impl FnMut() -> F,
    ) -> Result<T, JobError> {
        let (limiter, is_named) = (self.0.services.limiter.as_ref(), limited.is_some());
        let own = || {
            // A call inside a step of its name, as a micro-batch's is, must not wait for that step's permit.
            let within = ">".repeat(step.holdings.depth.clamp(1, 5) - 1);
            Limited {
                limit: Limit::new(format!(
                    "step:{within}{}",
                    &name[..name.floor_char_boundary(190)]
                )),
                units: 0,
            }
        };
        let Limited { limit, units } = limited.unwrap_or_else(own);
        limit.check().map_err(JobError::dead_letter)?;
        let batch = self.envelope().batch();
        let who = Waiters::one(Some(self.0.services.job.queue.as_str()), batch);
        let (request, mut throttles) = (Request { limit, units, who, is_patient: true }, 0);
        let mut first_throttle = None;
        loop {
            let mut permit = None;
            if let Some(limiter) =
                limiter.filter(|it| is_named || throttles > 0 || it.is_in_use(&request.limit))
            {
                permit = Some(self.take_permit(limiter, &request, throttles > 0).await?);
            }
            self.expect_to_go_on()?;
            step.begin_try();
            let result = {
                let _in_flight = self.0.clock.call();
                call().await
            };
            let throttled = result.as_ref().err().filter(|it| it.kind() == JobErrorKind::Throttled);
            let used = step.end_try(
                result.as_ref().err(),
                permit.as_ref().map(|_| &*request.limit.name),
                units,
            );
            let had_permit = permit.map(|permit| permit.end(result.as_ref().err(), used)).is_some();
            let Some(error) = throttled else { return result };
            tracing::info!(limit = request.limit.name, %error, "the call was throttled");
            self.observe_free_step(name, StepOutcome::Throttled);
            if let Some(calling) = calling {
                calling.waste_try(error).await?;
            }
            match error.wait().filter(|_| !had_permit && limiter.is_some()) {
                Some(wait) if wait > PATIENCE => return result,
                Some(wait) => {
                    let _pause = self.0.clock.pause();
                    self.unless_interrupted(sleep(wait).map(Ok)).await?;
                }
                None => {}
            }
            throttles += 1;
            let since = *first_throttle.get_or_insert_with(Instant::now);
            if throttles >= MAX_THROTTLES && (since.elapsed() > PATIENCE || limiter.is_none()) {
                return Err(JobError::unavailable(format!(
                    "step {name:?} is throttled again and again: {error}"
                )));
            }
        }
    }

    async fn take_permit(
        &self,
        limiter: &Limiter,
        request: &Request,
        is_repeat: bool,
    ) -> Result<Permit, JobError> {
        let came_at = Instant::now();
        let acquire = || async {
            let granted = self.retrying(|| limiter.acquire(request, came_at).boxed());
            self.unless_interrupted(granted).await?.map_err(|denied| denied.into_verdict(request))
        };
        let permit = acquire().await?;
        let steps = self.0.services.steps.as_deref();
        let Some(steps) = steps.filter(|_| is_repeat || came_at.elapsed() > BRIEF_WAIT) else {
            return Ok(permit);
        };
        let may_spend = self.retrying(|| steps.may_spend()).await;
        if matches!(may_spend, Ok(true)) && permit.is_fresh() {
            return Ok(permit);
        }
        permit.give_back_unused();
        match may_spend? {
            true => acquire().await,
            // The job waits in the ledger, and reserves anew when it runs again.
            false => Err(JobError::snooze(Duration::ZERO)),
        }
    }

    /// Waits for something that other jobs have, unless the job is cancelled or the worker stops.
    pub(super) async fn unless_interrupted<T>(
        &self,
        waiting: impl Future<Output = Result<T, JobError>>,
    ) -> Result<T, JobError> {
        let stopping = async {
            self.stopping().await;
            sleep(STOP_PATIENCE).await;
        };
        tokio::select! {
            biased;
            result = waiting => result,
            () = self.cancelled() => Err(cancelled_error()),
            // With no database the job would pay again for its earlier steps.
            () = stopping, if self.0.services.steps.is_some() => Err(JobError::snooze(Duration::ZERO)),
        }
    }
}
