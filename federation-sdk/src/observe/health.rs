//! Whether a worker can take jobs.

use std::fmt;

use serde::Serialize;

/// The state of a worker's connection to the broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConnectionState {
    /// The worker has not connected yet, or has ended.
    #[default]
    Disconnected,
    /// Connected, and its queues exist.
    Connected,
    /// It lost its connection or its queue, and is trying to get them back.
    Reconnecting,
}

impl fmt::Display for ConnectionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Disconnected => "disconnected",
            Self::Connected => "connected",
            Self::Reconnecting => "reconnecting",
        })
    }
}

/// What the metrics and the readiness probe ask of a worker.
#[cfg(feature = "prometheus")]
pub(crate) trait Health: Send + Sync {
    fn connection_state(&self) -> ConnectionState;

    fn is_ready(&self) -> bool;

    fn standing(&self) -> Standing;
}

/// What keeps a worker from taking a queue's jobs, and how it stands with the fleet.
#[cfg(feature = "prometheus")]
pub(crate) struct Standing {
    pub is_paused_by_fleet: bool,
    pub is_paused_by_handle: bool,
    pub is_holding: bool,
    /// The time since a report was stored. This and the next are `None` with no database.
    pub report_age: Option<std::time::Duration>,
    pub silent_workers: Option<u32>,
}
