//! What a limit allows.

use std::{
    fmt,
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// So many calls or units in any period of this length.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    /// How many.
    pub count: NonZeroU64,
    /// The period's length.
    pub seconds: f64,
    /// The seconds by which a call may reach its service late, and still not crowd later ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    margin: Option<f64>,
}

impl Rate {
    /// `count` in any period of length `per`.
    pub fn new(count: NonZeroU64, per: Duration) -> Self {
        Self { count, seconds: per.as_secs_f64(), margin: None }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_margin(self, margin: Duration) -> Self {
        Self { margin: Some(margin.as_secs_f64().max(self.margin())), ..self }
    }

    pub(super) fn margin(self) -> f64 {
        self.margin.unwrap_or((self.seconds / 50.0).clamp(0.03, 1.0))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "m")];
        let whole = units
            .into_iter()
            .find(|(length, _)| self.seconds >= *length && self.seconds % length == 0.0);
        let (length, unit) = whole.unwrap_or((1.0, "s"));
        write!(f, "{}/{}{unit}", self.count, self.seconds / length)
    }
}

/// What a limit allows. A part that is `None` is not limited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Rule {
    /// Calls at once.
    pub concurrency: Option<NonZeroU32>,
    /// Calls in a period.
    pub calls: Option<Rate>,
    /// Units, such as tokens, in a period.
    pub units: Option<Rate>,
    /// Whether each key has all of that to itself.
    pub per_key: bool,
}

impl Rule {
    /// This rule, with the parts that it lacks taken from `other`.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            concurrency: self.concurrency.or(other.concurrency),
            calls: self.calls.or(other.calls),
            units: self.units.or(other.units),
            per_key: self.per_key,
        }
    }

    /// How late a call may still start after its time, if it has a rate to keep.
    #[doc(hidden)]
    pub fn slack(self) -> Option<f64> {
        self.calls.into_iter().chain(self.units).map(|rate| rate.margin() / 2.0).reduce(f64::min)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.concurrency.map(|it| format!("{it} at once")),
            self.calls.map(|it| format!("calls {it}")),
            self.units.map(|it| format!("units {it}")),
            self.per_key.then(|| "for each key".to_owned()),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
