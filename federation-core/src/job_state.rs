//! Where a job of the ledger stands.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The state of a tracked job or a batch job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// It waits for its time, its children, a worker or its next attempt.
    Pending,
    /// A worker is running it.
    Running,
    /// It succeeded.
    Done,
    /// It is in a dead-letter queue. A replay makes it pending again.
    Dead,
    /// It was cancelled, and will not run again.
    Cancelled,
    /// `fedctl relay --hand-off` has published it as a plain job. The ledger learns no more of it.
    Sent,
}

impl JobState {
    /// The name that SQL, JSON and `fedctl` use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Done => "done",
            Self::Dead => "dead",
            Self::Cancelled => "cancelled",
            Self::Sent => "sent",
        }
    }

    /// Whether it is done, dead, cancelled or sent.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// The inverse of [`JobState::name`]. The ledger's finer states all count as pending.
pub fn state_named(name: &str) -> JobState {
    let states =
        [JobState::Running, JobState::Done, JobState::Dead, JobState::Cancelled, JobState::Sent];
    states.into_iter().find(|state| state.name() == name).unwrap_or(JobState::Pending)
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How far a job's run has come, as its handler says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// The units of work that are done.
    pub done: u64,
    /// All its units of work.
    pub total: u64,
    /// What it is doing, in at most 200 characters.
    pub note: Option<String>,
}

const MAX_NOTE_CHARS: usize = 200;

/// A progress whose note is bounded. A NUL is left out, because Postgres cannot read
/// any field of a JSON value that has one.
pub fn progress(done: u64, total: u64, note: Option<&str>) -> Progress {
    let fit = |note: &str| note.chars().filter(|c| *c != '\0').take(MAX_NOTE_CHARS).collect();
    Progress { done, total, note: note.map(fit) }
}
