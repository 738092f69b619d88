//! The lines that an app and its worker exchange, beyond the requests of the program protocol.

use std::{collections::BTreeMap, time::Duration};

use federation_sdk::{JobId, JobResult, RetryPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::programs::{
    LONGEST_BACKOFF,
    protocol::{Fields, JobOp, Reply, json_line},
};

/// A job's name within one process.
pub(super) type JobNumber = u32;
pub(super) type RequestId = u64;

/// The app's first line.
#[derive(Deserialize)]
pub(super) struct Hello {
    pub handlers: Vec<HandlerSettings>,
}

#[derive(Deserialize)]
pub(super) struct HandlerSettings {
    pub queue: String,
    pub slots: Option<usize>,
    max_attempts: Option<u32>,
    backoff_ms: Option<u64>,
    timeout_ms: Option<u64>,
}

impl HandlerSettings {
    pub(super) fn policy(&self, default: RetryPolicy) -> RetryPolicy {
        let [backoff, timeout] =
            [self.backoff_ms, self.timeout_ms].map(|it| it.map(Duration::from_millis));
        let policy = self.max_attempts.into_iter().fold(default, RetryPolicy::with_max_attempts);
        let policy = timeout.into_iter().fold(policy, RetryPolicy::with_timeout);
        backoff
            .into_iter()
            .fold(policy, |policy, first| policy.with_backoff(first, LONGEST_BACKOFF.max(first)))
    }
}

/// What an app sends about one of its jobs.
pub(super) enum JobMessage {
    Request(Action),
    /// Ends a channel, and whatever is open on it.
    Close,
    Log(String),
    Finish(JobResult),
}

pub(super) enum Action {
    Op(JobOp),
    Gather(Gather),
}

/// Adds the call of a step to a micro-batch.
#[derive(Deserialize)]
pub(super) struct Gather {
    pub step: String,
    /// Which of the app's micro-batches it is.
    pub gatherer: u32,
    pub max_size: usize,
    pub linger_ms: u64,
    pub limit: Option<String>,
    pub units: u64,
}

impl JobMessage {
    pub(super) fn read(op: &str, mut fields: Fields<'_>) -> Result<Self, String> {
        let message = match op {
            "close" => Self::Close,
            "log" => Self::Log(fields.required("text")?),
            "finish" => Self::Finish(fields.verdict()?),
            "gather" => Self::Request(Action::Gather(fields.required("item")?)),
            _ => Self::Request(Action::Op(fields.job_op(op)?)),
        };
        fields.expect_no_more().map(|()| message)
    }
}

/// What one call of a micro-batch has cost and used.
#[derive(Deserialize)]
pub(super) struct Spent {
    pub costs: Vec<f64>,
    pub usage: BTreeMap<String, u64>,
    pub units: Option<u64>,
}

/// What the worker sends.
#[derive(Serialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub(super) enum Notice<'a> {
    /// A tab and the envelope follow it on its line, so that a payload which the app cannot
    /// parse fails only its own job.
    Job {
        job: JobNumber,
        queue: &'a str,
        attempt: u32,
        is_last_attempt: bool,
        is_tracked: bool,
        keeps_checkpoints: bool,
        traceparent: Option<String>,
    },
    Reply {
        id: RequestId,
        reply: Reply,
    },
    /// The job is cancelled or has timed out.
    Interrupt {
        job: JobNumber,
    },
    /// Asks for one call of a micro-batch, with the items of these requests.
    Call {
        call: JobId,
        key: &'a str,
        items: Vec<RequestId>,
    },
    Stopping,
    Exit,
}

/// The lines that wait to be written to an app.
#[derive(Clone)]
pub(super) struct Outbox(pub mpsc::UnboundedSender<String>);

impl Outbox {
    /// A line for an app that has ended is dropped.
    pub(super) fn send(&self, notice: &impl Serialize) {
        json_line(notice).into_iter().for_each(|line| _ = self.0.send(line));
    }

    pub(super) fn send_with(&self, notice: &Notice<'_>, json: &str) {
        let line = |head| format!("{head}\t{}\n", json.replace(['\r', '\n'], " "));
        serde_json::to_string(notice).into_iter().for_each(|head| _ = self.0.send(line(head)));
    }
}
