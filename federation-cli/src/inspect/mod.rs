//! What the live broker is like, and how it departs from the definitions and the rules.

mod clients;
mod consumer_timeout;
mod drift;
mod hazards;
mod load;
mod settings;
mod shape;

use serde::Serialize;

pub use self::{
    clients::alarms_and_clients,
    consumer_timeout::{ConsumerTimeouts, keep_live_timeouts},
    drift::{Change, changes, mismatches},
    hazards::{expiring_classic_dlqs, hazards},
    load::{Load, backlogs, depth, time_to_drain},
    shape::Shape,
};
use crate::output::plain;

const APPLY: &str = "run `fedctl topology apply`, with --file if you keep your own definitions";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Problem,
    /// Worth knowing, and not known to endanger any job.
    Note,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Check {
    Missing,
    Drift,
    ClassicQueue,
    DeadLetterRoute,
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
    Alarm,
    Heartbeat,
    Prefetch,
    Unchecked,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    severity: Severity,
    check: Check,
    object: String,
    fault: String,
    remedy: String,
}

impl Finding {
    fn new(
        check: Check,
        object: impl Into<String>,
        fault: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        let severity = match check {
            Check::ClassicQueue | Check::ConsumerTimeoutUnknown => Severity::Note,
            _ => Severity::Problem,
        };
        Self { severity, check, object: object.into(), fault: fault.into(), remedy: remedy.into() }
    }

    pub fn is_problem(&self) -> bool {
        self.severity == Severity::Problem
    }
}

/// One paragraph for the objects that share a fault and a remedy, problems first.
pub fn describe(findings: &[Finding]) -> Vec<String> {
    let mut groups: Vec<(&Finding, Vec<String>)> = Vec::new();
    for finding in findings {
        let is_alike =
            |other: &Finding| other.fault == finding.fault && other.remedy == finding.remedy;
        match groups.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, objects)) => objects.push(plain(&finding.object)),
            None => groups.push((finding, vec![plain(&finding.object)])),
        }
    }
    groups.sort_by_key(|(finding, _)| finding.severity);
    let paragraph = |(finding, objects): (&Finding, Vec<String>)| {
        let label = if finding.is_problem() { "PROBLEM" } else { "note" };
        format!(
            "{label}: {}\n  where:  {}\n  remedy: {}\n",
            plain(&finding.fault),
            objects.join(", "),
            plain(&finding.remedy)
        )
    };
    groups.into_iter().map(paragraph).collect()
}
