//! A batch's status, with what keeps it from going on.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use federation_sdk::{
    Batch, BatchStatus, Cause, Config, PauseReason,
    internal::{Tally, batch_names, batch_timeline},
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::text::{amount, counted};

#[derive(Clone)]
pub struct BatchReport {
    pub name: String,
    pub status: BatchStatus,
    /// Empty if nothing is known to be in the way of its pending jobs.
    pub stalls: Vec<Stall>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchState {
    Running,
    Paused,
    Stalled,
    Done,
    /// Nothing is pending, and some jobs are dead or cancelled.
    Ended,
    Cancelled,
}

impl BatchState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Stalled => "stalled",
            Self::Done => "done",
            Self::Ended => "ended",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn is_running(self) -> bool {
        self == Self::Running
    }
}

/// Something that keeps pending jobs from running.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Stall {
    Paused,
    Budget { cost: f64, budget: f64 },
    MaxDead { max_dead: u64 },
    BlockedJoins { joins: u64 },
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => write!(f, "the batch is paused"),
            Self::Budget { cost, budget } => {
                let (cost, budget) = (amount(*cost), amount(*budget));
                write!(f, "the batch paused itself at its budget of {budget}, and has cost {cost}")
            }
            Self::MaxDead { max_dead } => {
                write!(
                    f,
                    "the batch paused itself at its limit of {}",
                    counted(max_dead, "dead job")
                )
            }
            Self::BlockedJoins { joins } => write!(f, "dead jobs block {}", counted(joins, "join")),
        }
    }
}

impl Stall {
    fn of_pause(status: &BatchStatus) -> Option<Self> {
        Some(match (status.paused?, status.budget, status.max_dead) {
            (PauseReason::Budget, Some(budget), _) => Self::Budget { cost: status.cost, budget },
            (PauseReason::MaxDead, _, Some(max_dead)) => Self::MaxDead { max_dead },
            _ => Self::Paused,
        })
    }
}

impl BatchReport {
    pub(super) fn new(name: &str, status: BatchStatus) -> Self {
        let mut stalls = Vec::new();
        if status.pending > 0 && !status.is_cancelled {
            stalls.extend(Stall::of_pause(&status));
            stalls
                .extend(status.is_blocked.then_some(Stall::BlockedJoins { joins: status.blocked }));
        }
        Self { name: name.to_owned(), status, stalls }
    }

    /// Unknown while the batch is stalled. It is rounded up, so it is 0 only at the end.
    pub fn time_left(&self) -> Option<Duration> {
        let left = self.status.time_left().filter(|_| self.stalls.is_empty())?;
        Some(Duration::from_secs(left.as_secs_f64().ceil() as u64))
    }

    pub fn state(&self) -> BatchState {
        match &self.status {
            status if status.is_cancelled => BatchState::Cancelled,
            _ if self.has_succeeded() => BatchState::Done,
            status if status.pending == 0 => BatchState::Ended,
            status if status.paused.is_some() => BatchState::Paused,
            _ if !self.stalls.is_empty() => BatchState::Stalled,
            _ => BatchState::Running,
        }
    }

    /// Whether every job is done.
    pub fn has_succeeded(&self) -> bool {
        self.status.done == self.status.total && !self.status.is_cancelled
    }
}

impl Serialize for BatchReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut value = json!(self.status);
        value["name"] = json!(self.name);
        value["seconds_left"] = json!(self.time_left().map(|left| left.as_secs()));
        value["causes"] = causes_json(&self.status.causes);
        value["stalled"] = json!(self.stalls);
        value.serialize(serializer)
    }
}

pub fn causes_json(causes: &[Cause]) -> Value {
    let cause = |it: &Cause| {
        json!({"group": it.group, "queue": it.queue, "reason": it.reason, "count": it.count,
               "sample": {"id": it.sample, "error": it.error}})
    };
    causes.iter().map(cause).collect()
}

pub async fn report(config: &Config, name: &str) -> Result<BatchReport> {
    let status = Batch::new(config, name)?.status().await?;
    Ok(BatchReport::new(name, status))
}

/// How many of its jobs had ended at each of about a hundred times.
pub async fn timeline(config: &Config, name: &str) -> Result<Vec<Tally>> {
    // This refuses a name that no batch can have.
    Batch::new(config, name)?;
    Ok(batch_timeline(config, name).await?)
}

#[derive(Serialize)]
pub struct BatchSummary {
    #[serde(serialize_with = "as_rfc_3339")]
    pub created_at: SystemTime,
    #[serde(flatten)]
    pub report: BatchReport,
}

fn as_rfc_3339<S: Serializer>(at: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    crate::text::time(*at).serialize(serializer)
}

/// Every batch, oldest first.
pub async fn list(config: &Config) -> Result<Vec<BatchSummary>> {
    let mut batches = Vec::new();
    for (name, created_at) in batch_names(config).await? {
        let status = Batch::new(config, &name)?.status().await?;
        batches.push((name, created_at.into(), status));
    }
    let summary = |(name, created_at, status): (String, _, _)| BatchSummary {
        created_at,
        report: BatchReport::new(&name, status),
    };
    Ok(batches.into_iter().map(summary).collect())
}

/// Returns when [`Batch::wait`] does, and shows `progress` each report on the way.
pub async fn wait(
    config: &Config,
    name: &str,
    mut progress: impl FnMut(&BatchReport),
) -> Result<BatchReport> {
    let batch = Batch::new(config, name)?;
    let status = batch.wait(|status| progress(&BatchReport::new(name, status.clone()))).await?;
    Ok(BatchReport::new(name, status))
}
