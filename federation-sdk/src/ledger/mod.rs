//! The optional Postgres ledger: one row for each job of a batch, checkpoints,
//! and fleet-wide rate limits.

mod batch;
mod bookkeeper;
mod database;
mod feed;
mod finish;
mod manifest;
mod status;
mod story;

pub use batch::Batch;
pub(crate) use bookkeeper::Bookkeeper;
pub(crate) use database::{Database, Fault};
pub use finish::Finished;
pub use manifest::{Manifest, Submitted};
pub use status::{BatchStatus, Cause};
pub use story::{Happening, Story, batch_names, stories};
