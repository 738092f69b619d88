//! The worker's side of a program's steps. The program makes the call between two requests, so
//! the run keeps the step open meanwhile.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use federation_sdk::{JobError, Step};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::{
    protocol::{NewStep, StepState},
    run::Run,
};

type StepResult = Result<Box<RawValue>, JobError>;

/// One run's calls that are in flight. Dropping a call stores it as a failure.
#[derive(Default)]
pub(super) struct Calls {
    by_key: Mutex<HashMap<String, Call>>,
    /// What each step that named no input was said to call.
    commands: Mutex<HashMap<String, String>>,
}

struct Call {
    step: Step,
    result: oneshot::Sender<StepResult>,
    /// The SDK's step, which waits for `result` and then stores it.
    rest: BoxFuture<'static, StepResult>,
}

impl Calls {
    /// The call in flight that has this idempotency key.
    pub(super) fn step(&self, key: &str) -> Option<Step> {
        self.by_key.lock().get(key).map(|call| call.step.clone())
    }

    /// A loop that forgets the input would get its first answer in every turn.
    fn expect_one_command(&self, name: &str, command: String) -> Result<(), JobError> {
        match *self.commands.lock().entry(name.to_owned()).or_insert(command.clone()) == command {
            true => Ok(()),
            false => Err(JobError::dead_letter(format!(
                "step {name:?} was given two different commands and no input: give each its --input, \
                 or a name of its own"
            ))),
        }
    }
}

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
        let NewStep { name, input, cache_for, command } = new;
        if let Some(command) = command {
            run.calls.expect_one_command(&name, command)?;
        }
        let (ctx, (begun, step), (result, given)) =
            (run.ctx.clone(), oneshot::channel(), oneshot::channel());
        let call = |step| async move {
            let _ = begun.send(step);
            given.await?
        };
        let mut rest = async move {
            let step =
                cache_for.into_iter().fold(ctx.step(&name, &input), |step, it| step.cache_for(it));
            step.run(call).await
        }
        .boxed();
        let step: Step = tokio::select! {
            value = &mut rest => return Ok(StepState::Value(value?)),
            Ok(step) = step => step,
        };
        let key = step.idempotency_key();
        *open = Some(Self { run: Arc::downgrade(run), key: key.clone() });
        run.calls.by_key.lock().insert(key.clone(), Call { step, result, rest });
        Ok(StepState::IdempotencyKey(key))
    }

    pub(super) fn is_of(&self, run: &Arc<Run>) -> bool {
        self.run.as_ptr() == Arc::as_ptr(run)
    }

    /// Stores what the call gave, and returns the value that stands.
    pub(super) async fn finish(self, given: StepResult) -> StepResult {
        let Call { result, rest, .. } = self.take().ok_or("the step has ended")?;
        // Another connection may take over a call that fails, under the same key.
        drop(self);
        let _ = result.send(given);
        rest.await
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
