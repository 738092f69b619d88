//! The checks behind `fedctl doctor` and `topology apply`: how the live broker departs
//! from the definitions and the fleet's rules. Each check returns findings.
//!
//! It may use `management` and `text`.

mod backlogs;
mod clients;
mod condition;
mod consumer_timeout;
mod drift;
mod hazards;
mod schedules;
mod settings;
mod silent;
mod transactions;

use serde::Serialize;

pub use self::{
    backlogs::{Recorded, backlogs},
    clients::alarms_and_clients,
    condition::{Condition, wrong_workers, wrong_workers_obstacle},
    consumer_timeout::{ConsumerTimeouts, keep_live_timeouts},
    drift::{Change, changes, keep_tuning, mismatches},
    hazards::{drops_browsed_jobs, expiring_classic_dlqs, hazards},
    schedules::stalled_schedule,
    silent::silent_workers,
    transactions::long_transaction,
};

const APPLY: &str = "run `fedctl topology apply`, with --file if you keep your own definitions";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Problem,
    /// A finding that is worth knowing, and is not known to endanger any job.
    Note,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Missing,
    Drift,
    ClassicQueue,
    DeadLetterRoute,
    DeliveryLimit,
    DlqExpires,
    DlqCapped,
    DlqDeliveryLimit,
    DropsOldest,
    QueueExpires,
    WaitQueue,
    ConsumerTimeout,
    ConsumerTimeoutUnknown,
    Backlog,
    NoWorker,
    Paused,
    PauseOutlastsJobs,
    PauseIgnored,
    Holding,
    Unsent,
    Batch,
    Failing,
    Limit,
    DeadJobs,
    Schedule,
    SilentWorker,
    LostWorker,
    LongTransaction,
    Alarm,
    Heartbeat,
    Prefetch,
    Unchecked,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: Check,
    pub object: String,
    pub fault: String,
    pub remedy: String,
    /// What a handler said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Finding {
    fn new(
        check: Check,
        object: impl Into<String>,
        fault: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        let severity = match check {
            Check::ClassicQueue
            | Check::ConsumerTimeoutUnknown
            | Check::Paused
            | Check::LongTransaction
            | Check::LostWorker => Severity::Note,
            _ => Severity::Problem,
        };
        Self {
            severity,
            check,
            object: object.into(),
            fault: fault.into(),
            remedy: remedy.into(),
            error: None,
        }
    }

    /// A check of `what` that could not be made.
    pub fn unchecked(what: &str, error: &anyhow::Error) -> Self {
        Self::new(Check::Unchecked, what, "this could not be checked", format!("{error:#}"))
    }

    pub fn is_problem(&self) -> bool {
        self.severity == Severity::Problem
    }

    /// Whether the state of a worker or a schedule says the same.
    pub fn shows_in_status(&self) -> bool {
        matches!(self.check, Check::SilentWorker | Check::Schedule)
    }
}

/// One finding for the objects that share a fault and a remedy, problems first.
pub fn grouped<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
) -> Vec<(&'a Finding, Vec<&'a str>)> {
    let mut groups: Vec<(&Finding, Vec<&str>)> = Vec::new();
    for finding in findings {
        let is_alike =
            |other: &Finding| other.fault == finding.fault && other.remedy == finding.remedy;
        match groups.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, objects)) => objects.push(&finding.object),
            None => groups.push((finding, vec![&finding.object])),
        }
    }
    groups.sort_by_key(|(finding, _)| finding.severity);
    groups
}
