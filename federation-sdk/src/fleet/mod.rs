//! What the workers of a fleet share through Postgres, apart from jobs: rate limits.
//!
//! It may use `postgres` and `config`.

mod rate_limit;

pub use rate_limit::RateLimit;
