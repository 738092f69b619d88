//! The calls that a program has in flight for one run.

use std::{collections::HashMap, time::Duration};

use federation_sdk::{JobError, Step};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

pub(super) type StepResult = Result<Box<RawValue>, JobError>;

/// One run's calls that are in flight. Dropping a call stores it as a failure.
#[derive(Default)]
pub(super) struct Calls {
    pub by_key: Mutex<HashMap<String, Call>>,
    /// What each step that named no input was said to call.
    commands: Mutex<HashMap<String, String>>,
}

pub(super) struct Call {
    pub step: Step,
    pub result: oneshot::Sender<StepResult>,
    /// What the service has asked for, if it throttles this try.
    pub retry_after: Duration,
    pub running: Running,
}

/// The SDK's step, and the tries of its call that it asks the program for.
pub(super) struct Running {
    pub step: BoxFuture<'static, StepResult>,
    pub tries: mpsc::UnboundedReceiver<(Step, oneshot::Sender<StepResult>)>,
}

impl Calls {
    /// The call in flight that has this idempotency key.
    pub(super) fn step(&self, key: &str) -> Option<Step> {
        self.by_key.lock().get(key).map(|call| call.step.clone())
    }

    /// Returns whether that call is in flight.
    pub(super) fn set_retry_after(&self, key: &str, wait: Duration) -> bool {
        self.by_key.lock().get_mut(key).map(|call| call.retry_after = wait).is_some()
    }

    /// A loop that forgets the input would get its first answer in every turn.
    pub(super) fn expect_one_command(&self, name: &str, command: String) -> Result<(), JobError> {
        match *self.commands.lock().entry(name.to_owned()).or_insert(command.clone()) == command {
            true => Ok(()),
            false => Err(JobError::dead_letter(format!(
                "step {name:?} was given two different commands or pipes, and no input: give each its --input, \
                 or a name of its own"
            ))),
        }
    }
}
