//! Work queues on RabbitMQ for long, costly jobs. A confirmed job ends done, in a
//! dead-letter queue with its cause, or cancelled on record.
//!
//! - An author implements [`Handler`] and runs it in a [`Worker`], or several in a [`WorkerGroup`].
//! - A producer calls [`Publisher::publish_confirmed`].
//! - An operator runs `fedctl`, or does the same from code with the module `admin`.
//!
//! The fleet's rules are built in: a 600 s heartbeat, prefetch 1, confirmed
//! publishes, [`Envelope`] v1 and dead-letter routing. None can be turned off.
//! The SDK needs a Unix system and a Tokio runtime with its timer on.
//!
//! | Feature | Adds |
//! |---|---|
//! | `testing` | a handler harness and private servers |
//! | `postgres` | steps, tracked jobs, batches, joins, checkpoints and fleet-wide limits |
//! | `prometheus` | `/metrics`, `/healthz` and `/readyz` |
//! | `otel` | traces by OTLP |
//! | `management` | queue lengths from the broker's management API |

// Each module may use only those after it. `specs/architecture.md` has the map.
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "testing")]
pub mod testing;

mod worker;

#[cfg(feature = "postgres")]
pub mod admin;

mod dlq;

mod ledger;

mod handler;

mod limits;

mod fleet;
#[cfg(feature = "management")]
mod management;
mod publish;

mod amqp;
#[cfg(feature = "postgres")]
mod postgres;

mod observe;

mod process;

mod config;

mod error;
mod runtime;

pub use config::{Config, KeptLogs};
pub use dlq::{DeadJob, DeadLetters};
pub use error::{Error, ErrorKind};
pub use federation_core::{
    DecodeError, Domain, Envelope, Job, JobError, JobErrorKind, JobId, JobIdError, JobResult,
    JobState, NameError, Outcome, Priority, PriorityError, Progress, QueueName, Reason,
    RetryPolicy, json_schema,
};
pub use handler::{
    Child, Children, Context, FanOut, Handler, MicroBatch, Middleware, Next, ParkedJob, Step,
    StepBuilder,
};
#[cfg(feature = "postgres")]
pub use ledger::{
    Batch, BatchStatus, Cancellation, Cause, EnqueueOptions, Finished, JobStatus, Jobs, Manifest,
    PauseReason, QueueCounts, Submitted,
};
pub use limits::{Limit, RateLimit};
#[cfg(feature = "management")]
pub use management::queue_lengths;
pub use observe::{ConnectionState, Event, JobInfo, StepOutcome, Telemetry};
pub use process::{AtomicFile, ProcessGroup, Program, ProgramOutput, StopSignals};
pub use publish::{PublishError, PublishOptions, Publisher};
pub use worker::{Worker, WorkerGroup, WorkerHandle};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
