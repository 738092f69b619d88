//! Limits on calls: at once, in a period, and in units. They hold across the fleet, or with no
//! database within the process.
//!
//! # A limit's state
//!
//! Each limit, or each key of one, has one value as its state: in a row of `limit_states`, or with
//! no database in the process. `federation-core` has all its arithmetic, with no I/O, and tests it
//! in simulated time.
//!
//! One task in each process *visits* the state for all its callers. It reads the state, gives back
//! the permits that have ended, books new ones, and writes the result only if nobody else has
//! written since. So no lock outlasts a statement. A visit that changes nothing writes nothing,
//! except once a second to renew its lease.
//!
//! | Part | Rule |
//! |---|---|
//! | Permits | A process states how many it holds. They lapse 5 s after its last write. If nobody has written for 2.5 s, Postgres may have been away, so every lease begins anew. |
//! | Rates | A log of what was taken keeps every sliding window, which also satisfies a token bucket and a fixed window. It merges entries to about 200. Up to a minute, starts are also spaced evenly, with a burst of a twentieth. |
//! | Starts | A start is booked up to 0.2 s ahead. A caller that misses its time by half the margin gives the permit back, and keeps its place. |
//! | Turns | Each process states how long its first caller has waited. A visit leaves one call's worth for each process whose caller has waited 0.25 s longer than its own. Until then a permit stays in its process, which needs no poll. |
//! | Level | A refusal lowers it to the calls that are still in flight. It returns to 85% of what it was by one for each success, and then grows with the cube of the time. It is back where it was after 3 s, 8 calls' time or 22 times the wait that was asked for, whichever is longest. Starts are spread over a call's time. |
//!
//! One state takes some hundreds of visits a second, and a visit serves all of a process's callers
//! at once.
//!
//! # Reservations
//!
//! `batches.reserved` is the sum of the rows in `reservations`. One statement adds to both if the
//! cost, the sum and the estimate fit the budget. The statement that stores a call ends its
//! reservation. Upkeep ends those whose run no longer has its job.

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
