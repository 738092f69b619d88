//! What needs a person, in plain words and each with its remedy. It is judged from readings, and asks
//! the servers nothing. `status`, `doctor`, the dashboard and its metrics all show this verdict.

mod batches;
mod fleet;
mod queues;

use std::time::Duration;

use federation_sdk::{PauseReason, QueueName, admin::JobFilter};
use serde::Serialize;

pub use self::{
    batches::{of_batch, of_waits_to_retry},
    fleet::{of_dead_jobs, of_findings, of_schedule, of_server, of_workers},
    queues::{of_queues, stopped_stages},
};
use super::{batches::BatchReport, status::Fleet};
use crate::doctor::{self, Check, Finding};

/// A job that died longer ago than this is no longer news.
const NEW_FOR: Duration = Duration::from_secs(24 * 3600);

/// All that keeps pending work from moving, the most urgent first. With none, that work is moving,
/// or waits for a time or a signal while other work of its batch moves.
pub fn of_work<'a>(
    fleet: Option<&Fleet>,
    batches: impl IntoIterator<Item = &'a BatchReport>,
) -> Vec<Concern> {
    let batches: Vec<_> = batches.into_iter().collect();
    let mut found: Vec<_> = batches.iter().flat_map(|report| of_batch(report)).collect();
    // A batch that failed long ago says so only on its own page.
    found.retain(|it| !it.is_old());
    if let Some(fleet) = fleet {
        found.extend(of_queues(&fleet.queues, fleet, &batches));
        found.extend(queues::of_blocked_joins(fleet.blocked_joins));
        found.extend(queues::of_limits(&fleet.limits.limits));
    }
    sort(&mut found);
    found
}

/// What `fedctl status` shows.
#[derive(Serialize)]
pub struct Overview<'a> {
    #[serde(flatten)]
    pub fleet: &'a Fleet,
    pub concerns: Vec<Concern>,
}

impl<'a> Overview<'a> {
    /// It leaves out the batches that use none of `only`, unless that is empty.
    pub fn new(
        fleet: &'a Fleet,
        batches: impl IntoIterator<Item = &'a BatchReport>,
        only: &[QueueName],
    ) -> Self {
        let uses = |it: &&BatchReport| {
            only.is_empty()
                || it
                    .status
                    .queues
                    .iter()
                    .any(|stage| only.iter().any(|it| it.as_str() == stage.queue))
        };
        Self { fleet, concerns: of_work(Some(fleet), batches.into_iter().filter(uses)) }
    }
}

pub fn sort(concerns: &mut [Concern]) {
    concerns.sort_by_key(|concern| (concern.severity, concern.kind));
}

/// Whether nothing is left to tell, apart from jobs that died long ago.
pub fn are_none(concerns: &[Concern]) -> bool {
    concerns.iter().all(Concern::is_old)
}

/// The most urgent comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Problem,
    Warning,
    /// It is worth knowing, and may be as somebody wants it.
    Note,
}

/// Within a severity, concerns are listed in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Server,
    Failing,
    Batch,
    Limit,
    Outage,
    NoWorker,
    WrongWorker,
    MissingQueue,
    DeadJobs,
    SilentWorker,
    Pause,
    SelfPause,
    Schedule,
    Doctor,
}

#[derive(Debug, Serialize)]
pub struct Concern {
    pub severity: Severity,
    pub kind: Kind,
    /// The batch, queues, domain, worker or schedule.
    pub subject: String,
    pub title: String,
    /// What to do, with commands in backticks.
    pub advice: String,
    /// What a handler said. It is a field of its own so that it can be hidden.
    pub error: Option<String>,
    #[serde(skip)]
    pub remedies: Vec<Remedy>,
}

/// What a page can offer as a button.
#[derive(Debug, Clone)]
pub enum Remedy {
    ResumeBatch { batch: String, pause: PauseReason },
    RaiseBudget { batch: String },
    SeeQuote { batch: String },
    SeeDead { domain: String, batch: Option<String> },
    SeeJobs(JobFilter),
    RetryNow(JobFilter),
    SeeLimits,
    SeeQueue(String),
    SeeQueues,
    ResumeQueue { queue: String, pause: i64 },
    SeeSilentWorkers,
    Evict { id: String },
    SeeSchedule(String),
    SeeFindings,
}

impl Concern {
    fn new(severity: Severity, kind: Kind, subject: &str, title: String) -> Self {
        let (subject, advice) = (subject.to_owned(), String::new());
        Self { severity, kind, subject, title, advice, error: None, remedies: Vec::new() }
    }

    fn is_old(&self) -> bool {
        (self.severity, self.kind) == (Severity::Note, Kind::DeadJobs)
    }

    fn advice(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    fn error(self, error: Option<&str>) -> Self {
        Self { error: error.map(str::to_owned), ..self }
    }

    fn remedy(mut self, remedy: Remedy) -> Self {
        self.remedies.push(remedy);
        self
    }

    /// In the doctor's form, unless the doctor's own checks say more of it.
    pub fn finding(&self) -> Option<Finding> {
        let check = match self.kind {
            Kind::Failing => Check::Failing,
            Kind::Batch => Check::Batch,
            Kind::Limit => Check::Limit,
            Kind::Outage => Check::Holding,
            Kind::NoWorker => Check::NoWorker,
            Kind::WrongWorker | Kind::MissingQueue => Check::Unsent,
            Kind::DeadJobs => Check::DeadJobs,
            Kind::SelfPause => Check::Paused,
            Kind::Server | Kind::SilentWorker | Kind::Pause | Kind::Schedule | Kind::Doctor => {
                return None;
            }
        };
        // A dead job is safe where it is, so it does not fail a deploy's check.
        let is_problem = self.severity == Severity::Problem && self.kind != Kind::DeadJobs;
        Some(Finding {
            severity: if is_problem { doctor::Severity::Problem } else { doctor::Severity::Note },
            check,
            object: self.subject.clone(),
            fault: self.title.clone(),
            remedy: self.advice.clone(),
            error: self.error.clone(),
        })
    }
}

/// `a`, `a and b`, or `a, b, c and 4 more`.
fn listed(names: &[&str]) -> String {
    match names {
        [] => String::new(),
        [only] => (*only).to_owned(),
        [first @ .., last] if names.len() <= 4 => format!("{} and {last}", first.join(", ")),
        _ => format!("{} and {} more", names[..3].join(", "), names.len() - 3),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_cut() {
        let names = ["a", "b", "c", "d", "e"];
        assert_eq!(
            [1, 2, 4, 5].map(|length| listed(&names[..length])),
            ["a", "a and b", "a, b, c and d", "a, b, c and 2 more"]
        );
    }
}
