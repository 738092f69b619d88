//! Everything that an operator can ask or do, as functions that take a [`Config`] and
//! return values. Nothing here prints, reads the environment or listens for signals,
//! so that any front end can use it. A long action reports through a callback.
//!
//! It may use `doctor`, `management`, `input` and the SDK's `internal` module.
//!
//! [`Config`]: federation_sdk::Config

pub mod activity;
pub mod batches;
pub mod concerns;
pub mod conditions;
pub mod definitions;
pub mod dev;
pub mod dlq;
pub mod doctor;
pub mod enqueue;
pub mod health;
pub mod init;
pub mod jobs;
pub mod ledger;
pub mod limits;
pub mod pauses;
pub mod priority;
pub mod publish;
pub mod ranges;
pub mod schedules;
pub mod sessions;
pub mod status;
pub mod topology;
pub mod workers;

pub use federation_sdk::internal::{database_url_hint, fresh_id, headline, serve_http, variable};
