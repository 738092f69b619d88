//! Typed reads from the broker's management API: its topology, its clients and its queues' load.
//! The HTTP client itself is the SDK's, which keeps the password.
//!
//! It uses no other module of `fedctl`.

mod history;
mod load;
mod topology;

pub use federation_sdk::internal::Client;
pub use history::{DepthSample, Period, depth_history};
pub use load::{Load, depth, time_to_drain};
pub use topology::{LiveTopology, is_quorum};
