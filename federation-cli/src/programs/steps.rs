//! The worker's side of a program's steps. The program makes the call between two requests, so
//! the run keeps the step open meanwhile.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use federation_sdk::{JobError, internal::inside_step};
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::{
    calls::{Call, Running},
    protocol::{CallResult, NewStep, StepState},
    run::Run,
};

/// The call that one connection has begun. It ends with the connection or with the run.
pub(super) struct OpenCall {
    run: Weak<Run>,
    key: String,
}

impl OpenCall {
    /// Gives the step's value, or else leaves its call in `open`.
    pub(super) async fn begin(
        run: &Arc<Run>,
        new: NewStep,
        open: &mut Option<Self>,
    ) -> Result<StepState, JobError> {
        let NewStep { name, input, cache_for, command, inside, limit, units, estimate } = new;
        if let (Some(command), None) = (command, &input) {
            run.calls.expect_one_command(&name, command)?;
        }
        let (ctx, (begun, tries)) = (run.ctx.clone(), mpsc::unbounded_channel());
        let call = |step| async move {
            let (result, given) = oneshot::channel();
            let _ = begun.send((step, result));
            given.await?
        };
        let step = async move {
            let step =
                cache_for.into_iter().fold(ctx.step(&name, &input), |step, it| step.cache_for(it));
            let step = limit.into_iter().fold(step, |step, it| step.limit(it, units));
            estimate.into_iter().fold(step, |step, it| step.estimate(it)).run(call).await
        };
        let step = match inside.and_then(|key| run.calls.step(&key)) {
            Some(outer) => inside_step(outer, step).boxed(),
            None => step.boxed(),
        };
        Self::advance(run, Running { step, tries }, open).await
    }

    async fn advance(
        run: &Arc<Run>,
        mut running: Running,
        open: &mut Option<Self>,
    ) -> Result<StepState, JobError> {
        let (step, result) = tokio::select! {
            value = &mut running.step => return Ok(StepState::Value(value?)),
            Some(next) = running.tries.recv() => next,
        };
        let key = step.idempotency_key();
        *open = Some(Self { run: Arc::downgrade(run), key: key.clone() });
        run.calls
            .by_key
            .lock()
            .insert(key.clone(), Call { step, result, retry_after: Duration::ZERO, running });
        Ok(StepState::IdempotencyKey(key))
    }

    pub(super) fn is_of(&self, run: &Arc<Run>) -> bool {
        self.run.as_ptr() == Arc::as_ptr(run)
    }

    /// Stores what the call gave, and returns the value that stands. A call that was throttled is
    /// left in `open` again, once it may be repeated.
    pub(super) async fn finish(
        self,
        run: &Arc<Run>,
        given: CallResult,
        open: &mut Option<Self>,
    ) -> Result<StepState, JobError> {
        let Call { step, result, retry_after, running } =
            self.take().ok_or("the step has ended")?;
        // Another connection may take over a call that fails, under the same key.
        drop(self);
        let _ = result.send(match given {
            CallResult::Value(value) => Ok(value),
            CallResult::Failed(error) => Err(error.into()),
            CallResult::Throttled(error) => Err(JobError::throttled_for(retry_after, error)),
            CallResult::Restart => {
                step.set_units(0);
                Err(JobError::snooze(Duration::ZERO))
            }
        });
        Self::advance(run, running, open).await
    }

    fn take(&self) -> Option<Call> {
        self.run.upgrade()?.calls.by_key.lock().remove(&self.key)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.take();
    }
}
