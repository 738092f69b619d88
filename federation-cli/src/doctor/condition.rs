//! What, if anything, keeps a queue's jobs from starting.

use chrono::{DateTime, Utc};
use federation_sdk::internal::{Depth, FleetSnapshot, Pause, QueueSummary};
use serde::Serialize;

use crate::{management::Client, text};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Condition {
    /// It has a worker that takes jobs.
    Working,
    /// `by` is `None` if its workers have all paused themselves.
    Paused {
        by: Option<String>,
        reason: Option<String>,
        since: Option<DateTime<Utc>>,
        until: Option<DateTime<Utc>>,
        /// Whether it is the pause of all queues.
        of_all: bool,
        /// It changes whenever the pause is ordered anew.
        #[serde(skip)]
        id: Option<i64>,
    },
    /// All its workers wait for a dependency.
    Holding {
        cause: String,
    },
    /// Its workers are connected and take no jobs. They do not report, so the reason is unknown.
    PausedOrHolding,
    /// All its workers have stopped reporting, and the broker still gives them jobs.
    Silent,
    NoWorker,
    /// The broker has no such queue.
    Missing,
    /// The broker did not say.
    Unknown,
}

impl Condition {
    /// Judges by the reports and the broker's live counts.
    pub fn of(summary: &QueueSummary, depth: Depth) -> Self {
        match (summary, depth) {
            (_, Depth::Missing) => Self::Missing,
            (QueueSummary { pause: Some(pause), .. }, _) => Self::paused(pause),
            (QueueSummary { active: 1.., .. }, _) => Self::Working,
            (QueueSummary { hold_cause: Some(cause), .. }, _) => {
                Self::Holding { cause: cause.clone() }
            }
            (_, Depth::Counted { consumers: consumers @ 1.., .. }) => {
                match consumers <= summary.silent_slots {
                    true => Self::Silent,
                    false => Self::Working,
                }
            }
            (QueueSummary { self_paused: 1.., .. }, _) => Self::Paused {
                by: None,
                reason: None,
                since: None,
                until: None,
                of_all: false,
                id: None,
            },
            (_, Depth::Counted { .. }) => Self::NoWorker,
            (_, Depth::Unknown) => Self::Unknown,
        }
    }

    pub fn paused(pause: &Pause) -> Self {
        let Pause { by, reason, since, until, .. } = pause.clone();
        Self::Paused {
            by: Some(by),
            reason,
            since: Some(since),
            until,
            of_all: pause.is_for_all(),
            id: Some(pause.id),
        }
    }

    /// Corrects `NoWorker` if one of `clients` works on `queue` without a consumer.
    pub fn with_clients(self, queue: &str, clients: &[Client]) -> Self {
        match self {
            Self::NoWorker if clients.iter().any(|client| client.queues.contains_key(queue)) => {
                Self::PausedOrHolding
            }
            other => other,
        }
    }

    /// One or a few words, for a table.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Paused { .. } => "paused",
            Self::Holding { .. } => "holding",
            Self::PausedOrHolding => "paused or holding",
            Self::Silent => "silent",
            Self::NoWorker => "no worker",
            Self::Missing => "missing",
            Self::Unknown => "unknown",
        }
    }

    /// What is in the way, as words that follow the queue's name.
    pub fn obstacle(&self) -> Option<String> {
        Some(match self {
            Self::Working | Self::Unknown => return None,
            Self::Paused { by: None, .. } => "has only workers that have paused themselves".into(),
            Self::Paused { by: Some(by), reason, since, until, .. } => {
                let at = |word, time: &Option<DateTime<Utc>>| {
                    time.map(|it| format!(" {word} {}", text::time(it.into()))).unwrap_or_default()
                };
                let reason = reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
                format!("is paused by {by}{}{}{reason}", at("since", since), at("until", until))
            }
            Self::Holding { cause } => format!("is holding for {}{cause}", text::DEPENDENCY),
            Self::PausedOrHolding => "has only workers that are paused or holding".into(),
            Self::Silent => "has only workers that have stopped reporting".into(),
            Self::NoWorker => "has no worker".into(),
            Self::Missing => "does not exist".into(),
        })
    }
}

/// The names of a queue's consumers, if none of them reports to the database. Such workers give
/// the ledger's jobs back.
pub fn wrong_workers(
    fleet: &FleetSnapshot,
    clients: &[Client],
    queue: &str,
    consumers: u32,
) -> Option<Vec<String>> {
    let reports = |client: &Client| {
        fleet.workers.iter().chain(&fleet.evicted).any(|it| client.is_of(&it.report.process))
    };
    let strangers =
        clients.iter().filter(|client| client.queues.contains_key(queue) && !reports(client));
    let names: Vec<_> = strangers.map(|client| client.name.clone()).collect();
    // A worker that is silent or finishing its last job still has a consumer.
    let summary = fleet.summary(queue);
    let has_strangers = consumers > summary.running
        && (summary.silent == 0 && fleet.evicted.is_empty() || !names.is_empty());
    (summary.active == 0 && summary.pause.is_none() && has_strangers).then_some(names)
}

/// What is wrong with such a queue, as words that follow its name.
pub fn wrong_workers_obstacle(names: &[String]) -> String {
    let names = if names.is_empty() {
        String::new()
    } else {
        format!(" ({})", text::short(&names.join(", "), 300))
    };
    format!("has only workers that lack this database{names}, and they give its jobs back")
}
