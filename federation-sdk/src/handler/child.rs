//! A job as its last step sees it.

use federation_core::{DecodeError, Envelope, JobId, JobState, internal::decode_result};
use serde::de::DeserializeOwned;

/// A job that a last step has waited for.
///
/// If it set no result and made a join of its own, then the state, result and
/// error are those of that join's last step.
#[derive(Debug, Clone)]
pub struct Child {
    pub(crate) envelope: Envelope,
    pub(crate) state: JobState,
    pub(crate) result: Option<String>,
    pub(crate) error: Option<String>,
}

impl Child {
    /// The job's id.
    pub fn id(&self) -> JobId {
        self.envelope.id()
    }

    /// The job's queue, parent and payload.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Done, unless the join runs [despite failures](crate::FanOut::despite_failures).
    pub fn state(&self) -> JobState {
        self.state
    }

    /// Decodes the result. No result counts as JSON's `null`, which an `Option` accepts.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode_result(self.result_json())
    }

    /// The result as JSON, if the job set one.
    pub fn result_json(&self) -> Option<&str> {
        self.result.as_deref()
    }

    /// The cause, if the job is dead.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}
