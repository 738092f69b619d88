//! Which runs' logs are kept.

use std::str::FromStr;

use crate::error::Error;

/// Which runs of a tracked job or a batch's job keep their log, for `fedctl job --logs`.
///
/// A log has the run's `tracing` events and the output of its programs: the first 16 KiB and the last 48.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeptLogs {
    /// Those that end with an error.
    #[default]
    Failed,
    /// Every run.
    All,
    /// No run.
    None,
}

impl FromStr for KeptLogs {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "failed" => Ok(Self::Failed),
            "all" => Ok(Self::All),
            "none" => Ok(Self::None),
            _ => Err(Error::invalid("the logs to keep are failed, all or none")),
        }
    }
}
