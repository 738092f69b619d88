//! A process's state and the reason for it, from the states of its queues.

use std::str::FromStr;

use federation_sdk::internal::{FleetSnapshot, QueueReport, ReportedWorker};
use serde::{Deserialize, Serialize, de::value};

use crate::text;

/// A process whose queues differ has the first of their states.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Working,
    Holding,
    Paused,
    Idle,
    Stopping,
    /// It has stopped reporting. Its jobs are those of its last report.
    Silent,
    /// Only the broker knows it.
    Unknown,
}

impl FromStr for State {
    type Err = value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(value::StrDeserializer::new(name))
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Holding => "holding",
            Self::Paused => "paused",
            Self::Idle => "idle",
            Self::Stopping => "stopping",
            Self::Silent => "silent",
            Self::Unknown => "unknown",
        }
    }
}

pub(super) fn of(worker: &ReportedWorker, fleet: &FleetSnapshot) -> (State, Option<String>) {
    if worker.is_silent() {
        return (
            State::Silent,
            Some(format!("has not reported for {}", text::span(worker.silence))),
        );
    }
    let queues = &worker.report.queues;
    let states: Vec<_> = queues.iter().map(|report| of_queue(report, fleet)).collect();
    let Some(first) = states.iter().min() else { return (State::Unknown, None) };
    if states.iter().all(|state| state == first) {
        return first.clone();
    }
    let mut reasons: Vec<_> = (queues.iter().zip(&states))
        .filter_map(|(report, (_, reason))| Some(format!("{}: {}", report.queue, reason.as_ref()?)))
        .collect();
    reasons.dedup();
    (first.0, Some(reasons.join("; ")).filter(|it| !it.is_empty()))
}

fn of_queue(report: &QueueReport, fleet: &FleetSnapshot) -> (State, Option<String>) {
    let pause = fleet.pauses.iter().find(|pause| report.obeyed_pauses.contains(&pause.id));
    let busy = if report.jobs.is_empty() { State::Idle } else { State::Working };
    match (pause, &report.hold) {
        _ if report.is_stopping => (State::Stopping, None),
        (Some(pause), _) => {
            let reason = pause.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            (State::Paused, Some(format!("paused by {}{reason}", pause.by)))
        }
        _ if !report.obeyed_pauses.is_empty() => {
            (State::Paused, Some("paused for the fleet".into()))
        }
        _ if report.is_self_paused => (State::Paused, Some("paused by its own handle".into())),
        (_, Some(cause)) => {
            let doing = if report.is_probing { "probing" } else { "waiting for" };
            (State::Holding, Some(format!("{doing} {}{cause}", text::DEPENDENCY)))
        }
        _ => (busy, (!report.is_connected).then(|| "not connected to the broker".into())),
    }
}
