//! Limits on calls: at once, in a period, and in units. They hold across the fleet, or with no
//! database within the process.
//!
//! The arithmetic is in `federation-core`. Here one task for each limit visits its state for all the
//! process's callers. `specs/limits.md` has the design.

/// The statement in `sql/NAME.sql`.
#[cfg(feature = "postgres")]
macro_rules! sql {
    ($name:literal) => {
        sqlx::query::<sqlx::Postgres>(include_str!(concat!("sql/", $name, ".sql")))
    };
}

mod gate;
mod limit;
mod permit;
mod rate_limit;
#[cfg(feature = "postgres")]
pub(crate) mod settings;
mod store;

pub(crate) use gate::{Limiter, Request};
pub use limit::Limit;
pub use rate_limit::RateLimit;

pub(crate) use permit::Permit;
