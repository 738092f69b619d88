//! Programs as handlers: both ends of the socket in `specs/program-protocol.md`.
//!
//! [`PerJob`] starts a program for each job, and [`Persistent`] keeps one for each slot.
//! Each started program has a session, which holds its job, and a socket of its own.
//! An [`App`] is one process for all slots, and [`serve_producer`] serves its packages' clients.
//!
//! It may use `ops`, `input`, `output`, `text` and the SDK's `internal` module.

mod app;
mod calls;
mod client;
mod joins;
mod per_job;
mod persistent;
mod producer;
mod protocol;
mod requests;
mod run;
mod server;
mod session;
mod socket;
mod steps;

use std::time::Duration;

use federation_sdk::{JobError, Program, ProgramOutput, RetryPolicy};

pub use self::{
    app::{App, run_harness},
    client::{Client, Sending, StepRequest, enclosing_batch},
    per_job::PerJob,
    persistent::Persistent,
    producer::serve_producer,
    protocol::{CallResult, KEY_VARIABLE, Listing, Refusal, StepState},
};

// These two exit statuses come from sysexits.h.
pub const EX_DATAERR: u8 = 65;
const EX_UNAVAILABLE: u8 = 69;
/// The handler's timeout is this much longer than the program's, so that the
/// program's fires first and the cause keeps the end of its standard error.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

/// How long an interrupted program gets to stop. The worker drops the handler of a cancelled job
/// after 10 s, and killing a program and reading its last output take up to 3 s.
const STOP_GRACE: Duration = Duration::from_secs(7);
pub const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

/// What to run, and how long and how often a job may be tried.
pub struct Settings {
    pub program: Program,
    pub timeout: Duration,
    /// Its attempts and backoff apply, and its timeout does not.
    pub retries: RetryPolicy,
}

impl Settings {
    /// The policy of a handler that may wait for `start_up` before the job begins.
    fn policy(&self, start_up: Duration) -> RetryPolicy {
        let timeout = self.timeout.saturating_add(start_up).saturating_add(TIMEOUT_MARGIN);
        self.retries.clone().with_timeout(timeout)
    }
}

/// The verdict on a job whose program ended with any status but 0.
fn failure(output: &ProgramOutput) -> JobError {
    match output.status.code().and_then(|code| u8::try_from(code).ok()) {
        Some(EX_DATAERR) => JobError::dead_letter(output.cause()),
        Some(EX_UNAVAILABLE) => JobError::unavailable(output.cause()),
        _ => output.cause().into(),
    }
}
