//! How far an action has come, in figures and in words.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use federation_sdk::{Domain, JobId};
use serde::Serialize;

use super::{
    Action, Task,
    targets::{Counts, Fate, Targets},
};
use crate::{ops::dlq::Filter, text::counted};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It waits for its turn at the dead-letter queue.
    Waiting,
    /// It sends or deletes jobs.
    Taking,
    /// It waits for the jobs of its trial to end.
    Trying,
    /// It takes no more jobs, and waits for those that it sent to end.
    Watching,
    Ended,
}

/// Why an action left some of its jobs in the dead-letter queue.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "snake_case", tag = "reason", content = "message")]
pub enum Halt {
    Stopped,
    TrialFailed,
    Failed(String),
}

pub(super) struct State {
    pub targets: Targets,
    pub phase: Phase,
    pub halt: Option<Halt>,
    /// For each cause that kept jobs in the dead-letter queue: how many, and one of them.
    pub kept: BTreeMap<String, (usize, JobId)>,
    pub watch_error: Option<String>,
    pub record_error: Option<String>,
    started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
}

impl State {
    pub(super) fn new(targets: Targets) -> Self {
        Self {
            targets,
            phase: Phase::Waiting,
            halt: None,
            kept: BTreeMap::new(),
            watch_error: None,
            record_error: None,
            started_at: Utc::now(),
            finished_at: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Replay,
    Purge,
}

#[derive(Debug, Clone, Serialize)]
pub struct Kept {
    pub cause: String,
    pub count: usize,
    pub sample: JobId,
}

/// It holds no payload, and no error of a job.
#[derive(Debug, Clone, Serialize)]
pub struct ActionStatus {
    pub id: String,
    pub kind: Kind,
    pub domain: Domain,
    pub filter: Filter,
    /// The fields that it sets.
    pub set: Vec<String>,
    pub replaces_payload: bool,
    pub rate: Option<u32>,
    #[serde(rename = "trial")]
    pub has_trial: bool,
    pub actor: String,
    pub started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    pub phase: Phase,
    pub halt: Option<Halt>,
    #[serde(flatten)]
    pub counts: Counts,
    /// The pending jobs whose success can only be inferred.
    pub pending_plain: usize,
    pub kept_causes: Vec<Kept>,
    /// Some of the jobs that died again.
    pub died_again_samples: Vec<JobId>,
    /// Why it cannot see at present how its jobs end.
    pub watch_error: Option<String>,
    /// Why it is missing from the record of activity.
    pub record_error: Option<String>,
    /// What it has done so far, in one sentence.
    pub summary: String,
}

impl ActionStatus {
    pub fn is_running(&self) -> bool {
        self.phase != Phase::Ended
    }

    /// Such as `began with 40 jobs, group 1f2e3d4c, set language`. A value would be part of a payload.
    pub(super) fn beginning(&self) -> String {
        let Filter { group, batch, id } = &self.filter;
        let mut parts = vec![format!("began with {}", counted(self.counts.total, "job"))];
        parts.extend(id.map(|id| format!("id {id}")));
        parts.extend(group.iter().map(|group| format!("group {group}")));
        parts.extend(batch.iter().map(|batch| format!("batch {batch}")));
        parts.extend(self.replaces_payload.then(|| "a new payload".to_owned()));
        parts.extend(self.set.iter().map(|field| format!("set {field}")));
        parts.join(", ")
    }

    /// Such as `replayed 5 of 40 jobs: 4 succeeded, 1 died again`.
    pub(super) fn outcome(&self) -> String {
        let counts = &self.counts;
        let (verb, taken) = match self.kind {
            Kind::Replay => ("replayed", counts.sent),
            // The broker may have missed the last acks of a pass that failed.
            Kind::Purge if counts.purged > 0 && matches!(self.halt, Some(Halt::Failed(_))) => {
                ("deleted up to", counts.purged)
            }
            Kind::Purge => ("deleted", counts.purged),
        };
        let share = if taken == counts.total { String::new() } else { format!("{taken} of ") };
        let parts = [
            (counts.succeeded, "succeeded"),
            (counts.inferred, "succeeded (inferred)"),
            (counts.died_again, "died again"),
            (counts.cancelled, "cancelled"),
            (counts.pending, "not ended yet"),
            (counts.unknown, "with no known outcome"),
            (counts.kept, "could not be sent"),
            (counts.gone, "had gone already"),
        ];
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        let parts: Vec<_> = parts.map(|(count, what)| format!("{count} {what}")).collect();
        let colon = if parts.is_empty() { "" } else { ": " };
        format!("{verb} {share}{}{colon}{}", counted(counts.total, "job"), parts.join(", "))
    }
}

impl Action {
    pub(super) fn status(&self) -> ActionStatus {
        let has_trial = self.has_trial();
        let (kind, assignments, rate) = match &self.order.task {
            Task::Replay { assignments, rate, .. } => {
                (Kind::Replay, &assignments[..], Some(rate.get()))
            }
            Task::Purge => (Kind::Purge, &[][..], None),
        };
        let state = self.state.lock();
        let kept =
            |(cause, &(count, sample)): (&String, _)| Kept { cause: cause.clone(), count, sample };
        let mut status = ActionStatus {
            id: self.id.to_string(),
            kind,
            domain: self.order.domain.clone(),
            filter: self.order.filter.clone(),
            set: assignments.iter().filter_map(|it| Some(it.field()?.to_owned())).collect(),
            replaces_payload: assignments.iter().any(|it| it.field().is_none()),
            rate,
            has_trial,
            actor: self.actor.as_str().to_owned(),
            started_at: state.started_at,
            finished_at: state.finished_at,
            phase: state.phase,
            halt: state.halt.clone(),
            counts: state.targets.counts(),
            pending_plain: state.targets.count(Fate::InBroker),
            kept_causes: state.kept.iter().map(kept).collect(),
            died_again_samples: state.targets.died_again.clone(),
            watch_error: state.watch_error.clone(),
            record_error: state.record_error.clone(),
            summary: String::new(),
        };
        status.summary = status.outcome() + ".";
        status.summary[..1].make_ascii_uppercase();
        status
    }
}
