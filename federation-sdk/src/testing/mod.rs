//! Tools for an author's own tests. Needs feature `testing`.
//!
//! [`Harness`] runs a handler with no broker. [`TestBroker`] starts a real one,
//! and [`TestDatabase`] a real Postgres. All three work as the rest of the SDK does
//! in production, so this module may use any other.

mod broker;
mod database;
mod harness;
pub(crate) mod node;
pub(crate) mod postgres;
pub(crate) mod server;

pub use broker::TestBroker;
pub use database::TestDatabase;
pub use harness::{Harness, Report};
