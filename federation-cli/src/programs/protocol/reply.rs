//! What a worker answers to its program.

use std::fmt;

use federation_sdk::{Child, JobError, JobErrorKind, JobId, JobState};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::programs::{EX_DATAERR, EX_UNAVAILABLE};

#[derive(Serialize)]
#[serde(untagged)]
pub enum Reply {
    Job { job: Option<JobFacts> },
    Status(Status),
    Published(Published),
    Children(ChildPage),
    Loaded(Loaded),
    Saved(Saved),
    Step(StepState),
    Signalled(Signalled),
    Empty {},
    Refused { error: Refusal },
}

#[derive(Serialize)]
pub struct JobFacts {
    pub run: String,
    pub attempt: u32,
    pub is_last_attempt: bool,
    pub keeps_checkpoints: bool,
    pub features: &'static [&'static str],
    pub envelope: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub stopping: bool,
    #[serde(default)]
    pub cancelled: bool,
    pub batch: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Published {
    pub id: JobId,
}

#[derive(Serialize, Deserialize)]
pub struct ChildPage {
    pub children: Vec<ChildFacts>,
}

/// A job that a last step has waited for.
#[derive(Serialize, Deserialize)]
pub struct ChildFacts {
    id: JobId,
    queue: String,
    state: JobState,
    payload: Box<RawValue>,
    result: Option<Box<RawValue>>,
    error: Option<String>,
}

impl ChildFacts {
    pub(in crate::programs) fn of(child: &Child) -> serde_json::Result<Self> {
        Ok(Self {
            id: child.id(),
            queue: child.envelope().queue().to_string(),
            state: child.state(),
            payload: serde_json::from_str(child.envelope().payload_json())?,
            result: child.result_json().map(serde_json::from_str).transpose()?,
            error: child.error().map(Into::into),
        })
    }

    /// The size of the parts that can be large.
    pub(in crate::programs) fn bytes(&self) -> usize {
        let result = self.result.as_ref().map_or(0, |it| it.get().len());
        self.payload.get().len() + result + self.error.as_ref().map_or(0, String::len)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub checkpoint: Option<Box<RawValue>>,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub kept: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    Value(Box<RawValue>),
    /// There is no value, so the program makes the call.
    IdempotencyKey(String),
}

#[derive(Serialize, Deserialize)]
pub struct Signalled {
    pub timed_out: bool,
    pub value: Option<Box<RawValue>>,
}

/// Why the worker did not do what a program asked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub(in crate::programs) code: Code,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Invalid,
    NoJob,
    Unavailable,
    DeadLetter,
    Snooze,
    #[serde(other)]
    Retry,
}

impl Refusal {
    pub(in crate::programs) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(in crate::programs) fn invalid(fault: &str) -> Self {
        Self::new(Code::Invalid, format!("the program sent an invalid request: {fault}"))
    }

    /// The status with which a program passes this refusal on as its verdict.
    pub fn exit_status(&self) -> u8 {
        match self.code {
            Code::DeadLetter => EX_DATAERR,
            Code::Unavailable => EX_UNAVAILABLE,
            Code::Invalid | Code::NoJob | Code::Snooze | Code::Retry => 1,
        }
    }
}

impl From<JobError> for Refusal {
    fn from(error: JobError) -> Self {
        let code = match error.kind() {
            JobErrorKind::DeadLetter => Code::DeadLetter,
            JobErrorKind::Unavailable => Code::Unavailable,
            JobErrorKind::Snooze => Code::Snooze,
            _ => Code::Retry,
        };
        Self::new(code, error.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}
