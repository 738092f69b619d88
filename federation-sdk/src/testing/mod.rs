//! Tools for an author's own tests. Needs feature `testing`.
//!
//! [`Harness`] runs a handler or a pipeline with no server. [`TestBroker`] starts a real one,
//! and [`TestDatabase`] a real Postgres. All three work as the rest of the SDK does
//! in production, so this module may use any other.

mod broker;
pub(crate) mod database;
mod harness;
mod memory;
pub(crate) mod node;
pub(crate) mod postgres;
mod report;
pub(crate) mod server;
mod steps;

pub use broker::TestBroker;
pub use database::TestDatabase;
pub use harness::Harness;
pub use report::{PipelineJob, PipelineReport, Report};
