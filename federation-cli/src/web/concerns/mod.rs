//! What needs a person, in plain words and each with its next step. It is judged from the
//! shared readings, and asks the servers nothing.

mod batches;
mod fleet;
mod queues;

use serde::Serialize;

pub use self::{
    batches::{of_batch, stopped_stages},
    fleet::{of_dead_jobs, of_findings, of_schedule, of_server, of_workers},
    queues::of_queues,
};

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
    Batch,
    Outage,
    NoWorker,
    DeadJobs,
    SilentWorker,
    Pause,
    Schedule,
    Doctor,
}

#[derive(Debug, Serialize)]
pub struct Concern {
    pub severity: Severity,
    pub kind: Kind,
    /// The batch, queues, domain, worker or schedule.
    subject: String,
    title: String,
    /// What to do, with commands in backticks.
    advice: String,
    /// What a handler said. It is a field of its own so that it can be hidden.
    error: Option<String>,
    step: Option<Step>,
}

/// A button.
#[derive(Debug, Serialize)]
struct Step {
    way: Way,
    label: &'static str,
    path: String,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Way {
    /// It leads to a page.
    Look,
    /// It posts at once.
    Act,
    /// It asks, and then posts.
    Ask,
}

impl Concern {
    fn new(severity: Severity, kind: Kind, subject: &str, title: String) -> Self {
        let (subject, advice) = (subject.to_owned(), String::new());
        Self { severity, kind, subject, title, advice, error: None, step: None }
    }

    fn advice(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    fn error(self, error: Option<&str>) -> Self {
        Self { error: error.map(str::to_owned), ..self }
    }

    fn step(self, way: Way, label: &'static str, path: String) -> Self {
        Self { step: Some(Step { way, label, path }), ..self }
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
