//! Connections to Postgres: the pool, the deadline of every statement, and the
//! schema's migrations. It knows nothing of what the tables mean.
//!
//! It may use `process` and `config`.

mod connection;
mod error;
mod listener;
mod migrate;
mod options;
mod pool;
mod statements;
mod transaction;

pub(crate) use pool::Database;
pub(crate) use statements::{Query, Statements, ascii_only, column, row};
pub(crate) use transaction::Transaction;
