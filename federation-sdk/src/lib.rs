//! Work queues on RabbitMQ for long, costly jobs. A confirmed job ends done, or
//! in a dead-letter queue with its cause.
//!
//! - An author implements [`Handler`] and runs it in a [`Worker`].
//! - A producer calls [`Publisher::publish_confirmed`].
//! - An operator runs `fedctl`, or reads [`DeadLetters`] from code.
//!
//! The fleet's rules are built in: a 600 s heartbeat, prefetch 1, confirmed
//! publishes, [`Envelope`] v1 and dead-letter routing. None can be turned off.
//! The SDK needs a Unix system and a Tokio runtime with its timer on.
//!
//! | Feature | Adds |
//! |---|---|
//! | `testing` | a handler harness and private servers |
//! | `postgres` | batches, checkpoints and fleet-wide rate limits |
//! | `prometheus` | `/metrics`, `/healthz` and `/readyz` |
//! | `otel` | traces by OTLP |

mod amqp;
mod config;
mod dlq;
mod error;
mod event;
mod handler;
mod identity;
#[doc(hidden)]
pub mod internal;
mod ledger;
#[cfg(feature = "prometheus")]
mod metrics;
#[cfg(feature = "otel")]
mod otel;
#[cfg(feature = "postgres")]
mod postgres;
mod process;
mod publisher;
mod rate_limit;
mod route;
mod runtime;
mod stamp;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod tls;
mod worker;

pub use config::Config;
pub use dlq::{DeadJob, DeadLetters};
pub use error::{Error, ErrorKind};
pub use event::{Event, JobInfo};
pub use federation_core::{
    DecodeError, Domain, Envelope, Job, JobError, JobId, JobIdError, JobResult, NameError, Outcome,
    QueueName, Reason, RetryPolicy,
};
pub use handler::{Context, Handler};
#[cfg(feature = "postgres")]
pub use ledger::{Batch, BatchStatus, Cause, Finished, Manifest, Submitted};
pub use process::{AtomicFile, ProcessGroup, Program, ProgramOutput, StopSignals};
pub use publisher::{PublishError, PublishOptions, Publisher};
pub use rate_limit::RateLimit;
pub use telemetry::Telemetry;
pub use worker::{ConnectionState, Worker, WorkerHandle};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
