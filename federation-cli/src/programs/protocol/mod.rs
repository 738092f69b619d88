//! The lines that a program and its worker exchange.

mod reply;
mod request;

use serde::Serialize;

pub use self::{
    reply::{ChildFacts, Refusal, StepState},
    request::{CallResult, Listing},
};
pub(super) use self::{
    reply::{ChildPage, Code, JobFacts, Loaded, Published, Reply, Saved, Signalled, Status},
    request::{Fields, JobOp, Join, NewChild, NewStep, Op, Request},
};

pub(super) const VERSION: u64 = 1;
/// The longest request, with its line feed. It has room for the largest job.
pub(super) const MAX_LINE_BYTES: usize = 9 << 20;
/// The names of what has been added to this version, so that a program can test for it.
pub(super) const FEATURES: &[&str] =
    &["cancel", "cost", "join", "limit", "priority", "progress", "result", "step", "wait"];
pub(super) const SOCKET_VARIABLE: &str = "FED_SOCKET";
pub(super) const RUN_VARIABLE: &str = "FED_RUN";
/// Set for the command of `emit step`.
pub const KEY_VARIABLE: &str = "FED_IDEMPOTENCY_KEY";

/// One line of JSON. A raw value can have line breaks only between its tokens.
pub(super) fn json_line(message: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string(message)?.replace(['\r', '\n'], " ") + "\n")
}
