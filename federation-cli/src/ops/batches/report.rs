//! A batch's status, with what keeps it from going on.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use federation_sdk::{
    Batch, BatchStatus, Config, ErrorKind, PauseReason, QueueCounts, QueueName,
    internal::HeldBack,
    internal::{BatchOutline, Tally, batch_outlines, batch_timeline},
};
use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::{
    doctor::wrong_workers_obstacle,
    ops::{
        conditions::{self, Condition},
        headline,
        status::Fleet,
    },
    text::{amount, counted, short},
};

/// How often a wait looks at the conditions of its batch's queues.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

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
    /// Nothing is pending, and some jobs are dead.
    Failed,
    /// Nothing is pending or dead, and some jobs are cancelled.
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
            Self::Failed => "failed",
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
    Pilot,
    Budget {
        cost: f64,
        budget: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        estimate: Option<f64>,
    },
    MaxDead {
        max_dead: u64,
    },
    BlockedJoins {
        joins: u64,
    },
    /// Its jobs wait for a limit. They still move, unless it has a cause.
    Limit(HeldBack),
    /// All the recent runs of a stage have failed.
    Failing {
        queue: String,
        /// The jobs that wait for their next attempt.
        retrying: u64,
        error: Option<String>,
    },
    /// All that could run waits for a signal.
    Signal {
        jobs: u64,
    },
    /// A queue for which it has jobs starts none.
    Queue {
        queue: QueueName,
        condition: Condition,
    },
    /// A queue for which it has jobs has only workers with no database, or another one.
    WrongWorker {
        queue: QueueName,
        workers: Vec<String>,
    },
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pilot => write!(f, "its pilot has run"),
            Self::Paused => write!(f, "the batch is paused"),
            Self::Budget { cost, budget, estimate } => {
                let (cost, budget) = (amount(*cost), amount(*budget));
                write!(
                    f,
                    "the batch paused itself at its budget of {budget}, and has cost {cost}"
                )?;
                estimate.map_or(Ok(()), |it| write!(f, "; a step needs up to {} more", amount(it)))
            }
            Self::MaxDead { max_dead } => {
                write!(
                    f,
                    "the batch paused itself at its limit of {}",
                    counted(max_dead, "dead job")
                )
            }
            Self::BlockedJoins { joins } => write!(f, "dead jobs block {}", counted(joins, "join")),
            Self::Limit(HeldBack { limit, cause: None, .. }) => {
                write!(f, "its jobs wait their turn under limit {limit}")
            }
            Self::Limit(HeldBack { limit, cause: Some(cause), .. }) => {
                write!(f, "the service of limit {limit} refuses every call: {}", short(cause, 200))
            }
            Self::Failing { queue, error, .. } => {
                write!(f, "all recent runs in {queue} have failed")?;
                error.as_deref().map_or(Ok(()), |it| write!(f, ": {}", short(headline(it), 200)))
            }
            Self::Signal { jobs } => {
                write!(f, "all that is left waits for the signals of {}", counted(jobs, "job"))
            }
            Self::WrongWorker { queue, workers } => {
                write!(f, "{queue} {}", wrong_workers_obstacle(workers))
            }
            Self::Queue { queue, condition } => {
                write!(f, "{queue} {}", condition.obstacle().unwrap_or_default())
            }
        }
    }
}

impl Stall {
    /// Whether it only sets the batch's pace.
    pub fn only_slows(&self) -> bool {
        matches!(self, Self::Limit(HeldBack { cause: None, .. }))
    }

    fn of_pause(status: &BatchStatus) -> Option<Self> {
        Some(match (status.paused?, status.budget, status.max_dead) {
            (PauseReason::Budget, Some(budget), _) => {
                Self::Budget { cost: status.cost, budget, estimate: status.refused_estimate }
            }
            (PauseReason::MaxDead, _, Some(max_dead)) => Self::MaxDead { max_dead },
            (PauseReason::Pilot, ..) => Self::Pilot,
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
            let failing = status.queues.iter().filter(|it| it.is_failing);
            stalls.extend(failing.map(|it| Stall::Failing {
                queue: it.queue.clone(),
                retrying: it.retrying,
                error: it.error.clone(),
            }));
            let jobs = status.queues.iter().map(|it| it.awaiting_signal).sum();
            let only_waits = status
                .queues
                .iter()
                .all(|it| it.pending == it.awaiting_signal + it.awaiting_pilot + it.joining);
            stalls.extend((jobs > 0 && only_waits).then_some(Stall::Signal { jobs }));
            stalls.extend(status.held_back.iter().cloned().map(Stall::Limit));
        }
        Self { name: name.to_owned(), status, stalls }
    }

    /// The queues for which it has jobs that could start, unless it has stopped as a whole.
    pub fn needed_queues(&self) -> Vec<QueueName> {
        let is_going = self.stalls.iter().all(|it| {
            matches!(
                it,
                Stall::Queue { .. }
                    | Stall::WrongWorker { .. }
                    | Stall::Limit(_)
                    | Stall::Failing { .. }
            )
        });
        let is_needed = |it: &&QueueCounts| it.pending > it.joining + it.delayed + it.running;
        let stages = self.status.queues.iter().filter(|_| is_going && !self.status.is_cancelled);
        stages.filter(is_needed).flat_map(|it| it.queue.parse()).collect()
    }

    /// Adds a stall for each needed queue that starts none of its jobs.
    fn with_review(mut self, review: &Review) -> Self {
        for queue in self.needed_queues() {
            if let Some(condition) =
                review.conditions.get(&queue).filter(|it| it.obstacle().is_some())
            {
                self.stalls
                    .push(Stall::Queue { queue: queue.clone(), condition: condition.clone() });
            }
            if let Some(workers) = review.wrong_workers.get(&queue).cloned() {
                self.stalls.push(Stall::WrongWorker { queue, workers });
            }
        }
        self
    }

    /// The report with the stalls of its queues, as a reading of the fleet shows them.
    pub fn in_fleet(&self, fleet: Option<&Fleet>) -> Self {
        let rows = || fleet.iter().flat_map(|it| &it.queues);
        self.clone().with_review(&Review {
            conditions: rows().map(|row| (row.queue.clone(), row.condition.clone())).collect(),
            wrong_workers: rows()
                .filter_map(|row| Some((row.queue.clone(), row.wrong_workers.clone()?)))
                .collect(),
        })
    }

    /// Unknown while the batch is stalled. It is rounded up, so it is 0 only at the end.
    pub fn time_left(&self) -> Option<Duration> {
        let left = self.status.time_left().filter(|_| self.stalls.iter().all(Stall::only_slows))?;
        Some(Duration::from_secs(left.as_secs_f64().ceil() as u64))
    }

    pub fn state(&self) -> BatchState {
        match &self.status {
            status if status.is_cancelled => BatchState::Cancelled,
            _ if self.status.is_done() => BatchState::Done,
            status if status.pending == 0 && status.dead > 0 => BatchState::Failed,
            status if status.pending == 0 => BatchState::Ended,
            status if status.paused.is_some() => BatchState::Paused,
            _ if !self.stalls.iter().all(Stall::only_slows) => BatchState::Stalled,
            _ => BatchState::Running,
        }
    }
}

impl Serialize for BatchReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut value = json!(self.status);
        value["name"] = json!(self.name);
        value["is_done"] = json!(self.status.is_done());
        value["seconds_left"] = json!(self.time_left().map(|left| left.as_secs()));
        value["stalled"] = json!(self.stalls);
        value.serialize(serializer)
    }
}

pub async fn report(config: &Config, name: &str) -> Result<BatchReport> {
    let status = Batch::new(config, name)?.status().await?;
    let report = BatchReport::new(name, status);
    let known = review(config, &report.needed_queues()).await;
    Ok(report.with_review(&known))
}

/// What is known of the queues that batches need.
#[derive(Default)]
struct Review {
    conditions: BTreeMap<QueueName, Condition>,
    wrong_workers: BTreeMap<QueueName, Vec<String>>,
}

/// A batch's counts are of use without it, so a failure gives nothing.
async fn review(config: &Config, queues: &[QueueName]) -> Review {
    if queues.is_empty() {
        return Review::default();
    }
    let (conditions, wrong) =
        tokio::join!(conditions::read(config, queues), conditions::wrong_workers(config, queues));
    Review { conditions: conditions.unwrap_or_default(), wrong_workers: wrong.unwrap_or_default() }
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

/// The batches that have pending jobs or a recent death, without the stalls of their queues.
pub async fn of_concern(config: &Config, fleet: &Fleet) -> Result<Vec<BatchReport>> {
    if !config.has_database() || fleet.database_error.is_some() {
        return Ok(Vec::new());
    }
    let is_recent = |at: chrono::DateTime<chrono::Utc>| (chrono::Utc::now() - at).num_days() == 0;
    let counted = count(config, |it| it.has_pending || it.died_at.is_some_and(is_recent)).await?;
    Ok(counted.into_iter().map(|(_, report)| report).collect())
}

async fn count(
    config: &Config,
    is_wanted: impl Fn(&BatchOutline) -> bool,
) -> Result<Vec<(SystemTime, BatchReport)>> {
    let mut batches = Vec::new();
    for BatchOutline { name, created_at, .. } in
        batch_outlines(config).await?.into_iter().filter(|it| is_wanted(it)).collect::<Vec<_>>()
    {
        match Batch::new(config, &name)?.status().await {
            // It was forgotten meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            status => batches.push((created_at.into(), BatchReport::new(&name, status?))),
        }
    }
    Ok(batches)
}

/// Every batch, oldest first.
pub async fn list(config: &Config) -> Result<Vec<BatchSummary>> {
    let batches = count(config, |_| true).await?;
    let needed: Vec<_> = batches.iter().flat_map(|(_, report)| report.needed_queues()).collect();
    let known = review(config, &needed).await;
    let summary = |(created_at, report): (_, BatchReport)| BatchSummary {
        created_at,
        report: report.with_review(&known),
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
    let (needed, known) = (Mutex::new(Vec::new()), Mutex::new(Review::default()));
    let waiting = batch.wait(|status| {
        let (report, known) = (BatchReport::new(name, status.clone()), known.lock());
        *needed.lock() = report.needed_queues();
        progress(&report.with_review(&known));
    });
    let reviewing = async {
        loop {
            tokio::time::sleep(REVIEW_INTERVAL).await;
            let queues = needed.lock().clone();
            let conditions = review(config, &queues).await;
            *known.lock() = conditions;
        }
    };
    tokio::select! {
        status = waiting => Ok(BatchReport::new(name, status?)),
        never = reviewing => never,
    }
}
