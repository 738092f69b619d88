//! Queues that start no jobs, and the batches that wait for them.

use std::time::Duration;

use chrono::Utc;

use super::{Concern, Kind, Severity, Way, listed, stopped_stages};
use crate::{
    ops::{
        batches::BatchReport,
        conditions::Condition,
        status::{Fleet, QueueRow},
    },
    text::span,
    web::{filters::counted, links::path},
};

/// A pause with no end that has lasted this long may have been forgotten.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

/// One concern for each of `rows` that has an obstacle. Queues under one pause share theirs.
pub fn of_queues<'a>(
    rows: impl IntoIterator<Item = &'a QueueRow>,
    fleet: &Fleet,
    batches: &[&BatchReport],
) -> Vec<Concern> {
    let mut groups: Vec<Vec<&QueueRow>> = Vec::new();
    for row in rows {
        let is_shared = matches!(row.condition, Condition::Paused { by: Some(_), .. });
        match groups.iter_mut().find(|it| is_shared && it[0].condition == row.condition) {
            Some(group) => group.push(row),
            None => groups.push(vec![row]),
        }
    }
    let stages: Vec<_> = batches.iter().map(|it| (&*it.name, stopped_stages(it, fleet))).collect();
    let concern = |rows: &Vec<&QueueRow>| {
        let is_here = |stage: &&QueueRow| rows.iter().any(|row| row.queue == stage.queue);
        let stalled = stages.iter().filter(|(_, stages)| stages.iter().any(is_here));
        let stalled: Vec<_> = stalled.map(|(name, _)| *name).collect();
        let mut concern = of_group(rows)?;
        if !stalled.is_empty() {
            let (noun, verb) =
                if stalled.len() == 1 { ("Batch", "is") } else { ("Batches", "are") };
            concern.title =
                format!("{noun} {} {verb} stalled: {}", listed(&stalled), concern.title);
            concern.severity = concern.severity.min(Severity::Warning);
        }
        Some(concern)
    };
    groups.iter().filter_map(concern).collect()
}

fn of_group(rows: &[&QueueRow]) -> Option<Concern> {
    let first = rows.first()?;
    let names = listed(&rows.iter().map(|row| row.queue.as_str()).collect::<Vec<_>>());
    let backlog = |row: &&QueueRow| u64::from(row.ready.unwrap_or(0)) + row.held.unwrap_or(0);
    let jobs: u64 = rows.iter().map(backlog).sum();
    let waiting = match jobs {
        0 => "No job is waiting.".to_owned(),
        1 => "1 job is waiting.".to_owned(),
        _ => format!("{} are waiting.", counted(jobs, "job")),
    };
    let page = path(&["queues", first.queue.as_str()]);
    let concern = |severity, kind, words: &str, advice: &str| {
        Concern::new(severity, kind, &names, format!("{names} {words}"))
            .advice(format!("{waiting} {advice}"))
            .step(Way::Look, "See the queue", page.clone())
    };
    Some(match &first.condition {
        Condition::Paused { by: Some(by), reason, since, until, .. } => {
            let lasted = since.and_then(|it| (Utc::now() - it).to_std().ok()).unwrap_or_default();
            let is_forgotten = until.is_none() && lasted >= FORGOTTEN_AFTER;
            let end = match until.map(|it| (it - Utc::now()).to_std().unwrap_or_default()) {
                Some(left) => format!("The pause ends in {}.", span(left)),
                None if is_forgotten => "The pause has no end, and may have been forgotten.".into(),
                None => "The pause has no end.".into(),
            };
            let words = format!(
                "{} been paused for {}, by {by}{}",
                if rows.len() == 1 { "has" } else { "have" },
                span(lasted),
                reason.as_ref().map(|it| format!(": “{it}”")).unwrap_or_default()
            );
            let severity = if is_forgotten { Severity::Warning } else { Severity::Note };
            let concern = concern(severity, Kind::Pause, &words, &end);
            match rows.len() {
                1 => concern.step(Way::Act, "Resume", format!("{page}/resume")),
                _ => concern.step(Way::Look, "See the queues", path(&["queues"])),
            }
        }
        Condition::Holding { cause } => {
            let advice = "Mend the dependency. The workers go on by themselves, and no job loses an attempt.";
            concern(Severity::Problem, Kind::Outage, "waits for a dependency that is down", advice)
                .error(Some(cause))
        }
        _ if jobs == 0 => return None,
        condition @ Condition::Paused { by: None, .. } => {
            let advice = "Resume them in their own application.";
            concern(Severity::Warning, Kind::Pause, &condition.obstacle()?, advice)
        }
        condition @ Condition::PausedOrHolding => {
            let advice = "No report from a database says which, so read their logs.";
            concern(Severity::Warning, Kind::Outage, &condition.obstacle()?, advice)
        }
        Condition::NoWorker => {
            let advice = format!("Start its worker, or `fedctl work {names} -- PROGRAM`.");
            concern(Severity::Problem, Kind::NoWorker, "has no worker", &advice)
        }
        Condition::Working | Condition::Missing | Condition::Unknown => return None,
    })
}
