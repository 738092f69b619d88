//! What the workers of a fleet share through Postgres, apart from jobs: rate limits.
//!
//! It may use `postgres` and `config`.

#[cfg(feature = "postgres")]
mod activity;
mod rate_limit;
#[cfg(feature = "postgres")]
mod records;

pub use rate_limit::RateLimit;
#[cfg(feature = "postgres")]
pub use {
    activity::{Activity, NewActivity},
    records::FleetRecords,
};
