//! The vocabulary of Federation, with no I/O: the envelope, jobs and their
//! outcomes, the retry policy, and the names of queues.
//!
//! Applications depend on `federation-sdk`, which re-exports all of it.

mod backoff;
mod canonical;
mod cause;
mod changes;
mod envelope;
mod error_shape;
mod estimate;
mod headline;
mod job;
mod job_error;
mod job_state;
mod limit;
mod names;
mod outcome;
mod passwords;
mod policy;
mod priority;
mod reason;
mod topology;
mod wait_tier;

pub use envelope::{DecodeError, Envelope};
pub use job::{Job, JobId, JobIdError, json_schema};
pub use job_error::{JobError, JobErrorKind, JobResult};
pub use job_state::{JobState, Progress};
pub use names::{Domain, NameError, QueueName};
pub use outcome::Outcome;
pub use policy::RetryPolicy;
pub use priority::{Priority, PriorityError};
pub use reason::Reason;

/// Shared by Federation's own crates. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::backoff::Backoff;
    pub use crate::canonical::{canonical, canonical_without_nulls, same_payload, step_digest};
    pub use crate::cause::{bounded, describe, ending};
    pub use crate::changes::{FieldChange, field_changes};
    pub use crate::envelope::{
        Draft, EncodeError, MAX_BODY_BYTES, TRACKED_BATCH, decode_result, envelope_schema,
        is_too_deep, ledger_batch, with_batch,
    };
    pub use crate::error_shape::{error_shape, group_id};
    pub use crate::estimate::{Estimate, estimate};
    pub use crate::headline::headline;
    pub use crate::job::{fresh_id, id_from_uuid, uuid_of};
    pub use crate::job_error::{cancelled_error, fatal_error};
    pub use crate::job_state::{progress, state_named};
    pub use crate::limit::*;
    pub use crate::names::ScheduleName;
    pub use crate::outcome::{dead, judge};
    pub use crate::passwords::mask_passwords;
    pub use crate::reason::reason_named;
    pub use crate::topology::{
        Binding, CONSUMER_TIMEOUT_MS, DLQ_DELIVERY_LIMIT, Definitions, Exchange, ExchangeRole,
        Policy, Queue, Role, Table, USER, VHOST, WAIT_HEADER, WORK_DELIVERY_LIMIT, WORK_POLICIES,
    };
    pub use crate::wait_tier::{Hop, Tier};
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
