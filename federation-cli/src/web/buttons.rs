//! A concern as a page shows it, with a button for each remedy.

use serde::Serialize;
use serde_json::{Value, json};

use super::links::{of_jobs, path, with_query};
use crate::ops::concerns::{Concern, Remedy};

#[derive(Serialize)]
struct Button {
    way: Way,
    label: &'static str,
    path: String,
    /// What its action expects to find.
    seen: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Way {
    /// It leads to a page.
    Look,
    /// It posts at once.
    Act,
    /// It asks, and then posts.
    Ask,
}

pub fn shown(concerns: &[Concern]) -> Vec<Value> {
    let with_buttons = |concern: &Concern| {
        let mut shown = json!(concern);
        shown["buttons"] = json!(Vec::from_iter(concern.remedies.iter().map(button)));
        shown
    };
    concerns.iter().map(with_buttons).collect()
}

fn button(remedy: &Remedy) -> Button {
    let look = |label, path| Button { way: Way::Look, label, path, seen: Value::Null };
    let resume = |section, name, seen| Button {
        way: Way::Act,
        label: "Resume",
        path: path(&[section, name, "resume"]),
        seen,
    };
    match remedy {
        Remedy::ResumeBatch { batch, pause } => resume("batches", batch, json!(pause)),
        Remedy::ResumeQueue { queue, pause } => resume("queues", queue, json!(pause)),
        Remedy::RaiseBudget { batch } => {
            look("Raise the budget", path(&["batches", batch]) + "#limits")
        }
        Remedy::SeeQuote { batch } => look("See the quote", path(&["batches", batch])),
        Remedy::SeeDead { domain, batch } => look(
            if batch.is_some() { "Mend its dead jobs" } else { "See the causes" },
            with_query(&path(&["dead", domain]), &[("batch", batch.clone())]),
        ),
        Remedy::SeeJobs(filter) => look("See the jobs", of_jobs("/jobs", filter)),
        Remedy::RetryNow(filter) => {
            Button { way: Way::Ask, ..look("Retry now", of_jobs("/jobs/retry", filter)) }
        }
        Remedy::SeeLimits => look("See the limits", "/limits".into()),
        Remedy::SeeQueue(queue) => look("See the queue", path(&["queues", queue])),
        Remedy::SeeQueues => look("See the queues", "/queues".into()),
        Remedy::SeeSilentWorkers => look("See the workers", "/workers?state=silent".into()),
        Remedy::Evict { id } => {
            Button { way: Way::Ask, ..look("Evict", path(&["workers", id, "evict"])) }
        }
        Remedy::SeeSchedule(name) => look("See the schedule", path(&["schedules", name])),
        Remedy::SeeFindings => look("See the findings", "/doctor".into()),
    }
}
