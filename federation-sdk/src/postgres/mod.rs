//! Connections to Postgres: the pool, the deadline of every statement, and the
//! schema's migrations. It knows nothing of what the tables mean.
//!
//! It may use `process` and `config`.

mod column;
mod connection;
mod conninfo;
mod database;
mod error;
mod grants;
mod listener;
mod migrate;
mod options;
mod pool;
mod statements;
mod transaction;

pub(crate) use column::{Column, named, row};
pub(crate) use database::Database;
pub(crate) use error::failed;
pub(crate) use grants::migrate;
pub(crate) use statements::{Query, Statements, ascii_only, column};
pub(crate) use transaction::Transaction;
