//! A limit's name, and what its user knows of it.

use std::{
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use federation_core::internal::{Rate, Rule};

use crate::error::Error;

pub(super) const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_NAME_BYTES: usize = 200;

/// A named limit on calls, which every worker that uses the name shares.
///
/// A name is enough, since `fedctl limit set` gives it its figures while the fleet runs. Figures
/// that are given here apply where an operator has set none, and are all that a worker with no
/// database has.
///
/// ```
/// # use std::{num::NonZeroU64, time::Duration};
/// # use federation_sdk::Limit;
/// let tokens = NonZeroU64::new(90_000).unwrap();
/// let limit = Limit::new("llm").with_units(tokens, Duration::from_secs(60));
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Limit {
    pub(crate) name: String,
    pub(super) key: String,
    pub(super) rule: Rule,
}

impl Limit {
    /// A limit with no figures. It finds the service's level once a call is throttled.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), key: String::new(), rule: Rule::default() }
    }

    /// Allows so many calls at once.
    pub fn with_concurrency(mut self, calls: NonZeroU32) -> Self {
        self.rule.concurrency = Some(calls);
        self
    }

    /// Allows so many calls in any period of length `per`.
    pub fn with_calls(mut self, calls: NonZeroU64, per: Duration) -> Self {
        self.rule.calls = Some(Rate::new(calls, per));
        self
    }

    /// Allows so many units, such as tokens, in any period of length `per`.
    pub fn with_units(mut self, units: NonZeroU64, per: Duration) -> Self {
        self.rule.units = Some(Rate::new(units, per));
        self
    }

    /// Gives each [key](Self::for_key) all of the limit to itself.
    pub fn per_key(mut self) -> Self {
        self.rule.per_key = true;
        self
    }

    /// Says whose call it is, such as a tenant's or a host's. Operators can see the key.
    pub fn for_key(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_plain =
            |text: &str| text.len() <= MAX_NAME_BYTES && !text.contains(char::is_control);
        let mut rates = self.rule.calls.into_iter().chain(self.rule.units);
        if self.name.is_empty() || !is_plain(&self.name) || !is_plain(&self.key) {
            Err(Error::invalid(
                "a limit's name is 1 to 200 bytes, and its key up to 200, with no control characters",
            ))
        } else if rates.any(|rate| rate.seconds > LONGEST_PERIOD.as_secs_f64()) {
            Err(Error::invalid("a limit's period is at most a year"))
        } else {
            Ok(())
        }
    }
}

impl From<&str> for Limit {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<&Limit> for Limit {
    fn from(limit: &Limit) -> Self {
        limit.clone()
    }
}
