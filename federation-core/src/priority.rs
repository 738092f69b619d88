//! How urgent a job is.

use std::{fmt, str::FromStr};

use serde::Serialize;

/// Whether a job goes ahead of its queue's backlog.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Priority {
    /// In the order of arrival.
    #[default]
    Normal,
    /// Ahead of the jobs of normal priority. In the broker this needs RabbitMQ 4.0.
    High,
}

impl Priority {
    /// `normal` or `high`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::High => "high",
        }
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The text is not a priority.
#[derive(Debug, thiserror::Error)]
#[error("a priority is high or normal")]
#[non_exhaustive]
pub struct PriorityError;

impl FromStr for Priority {
    type Err = PriorityError;

    fn from_str(name: &str) -> Result<Self, PriorityError> {
        [Self::Normal, Self::High].into_iter().find(|it| it.name() == name).ok_or(PriorityError)
    }
}
