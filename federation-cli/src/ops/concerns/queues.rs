//! Queues and limits that let no jobs through, and the batches that wait for them.

use std::time::Duration;

use chrono::Utc;

use federation_sdk::admin::{JobFilter, LimitStatus, ListedState};

use super::{Concern, Kind, Remedy, Severity, listed};
use crate::{
    doctor::wrong_workers_obstacle,
    ops::{
        batches::BatchReport,
        conditions::Condition,
        status::{Fleet, QueueRow, Retries},
    },
    text::{many, span},
};

/// A pause with no end that has lasted this long may have been forgotten.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

/// The queues that start none of the batch's jobs, while it has jobs for them that could run.
pub fn stopped_stages<'a>(report: &BatchReport, fleet: &'a Fleet) -> Vec<&'a QueueRow> {
    let needed = report.needed_queues();
    let is_stopped =
        |row: &&QueueRow| row.condition.obstacle().is_some() || row.wrong_workers.is_some();
    fleet.queues.iter().filter(|row| needed.contains(&row.queue)).filter(is_stopped).collect()
}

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
    groups
        .iter()
        .filter_map(concern)
        .chain(groups.iter().flatten().filter_map(|row| of_retries(row)))
        .collect()
}

fn of_retries(row: &QueueRow) -> Option<Concern> {
    let (queue, Retries { tracked, error }) = (&row.queue, row.retries.as_ref()?);
    let title = format!("Jobs of {queue} fail, and wait to retry");
    let concern = Concern::new(Severity::Warning, Kind::Failing, queue.as_str(), title)
        .error(error.as_deref());
    let Some(jobs) = tracked else {
        return Some(concern.advice(
            "Mend the cause before they run out of attempts. They are tried again by themselves.",
        ));
    };
    let retrying = JobFilter::default().with_queue(queue.clone()).with_state(ListedState::Retrying);
    let advice = format!(
        "Mend the cause, and `fedctl retry --queue {queue}` ends the wait of {}.",
        many(*jobs, "job")
    );
    Some(
        concern
            .advice(advice)
            .remedy(Remedy::SeeJobs(retrying.clone()))
            .remedy(Remedy::RetryNow(retrying)),
    )
}

pub(super) fn of_blocked_joins(joins: u64) -> Option<Concern> {
    let title = format!("Dead jobs block {} outside any batch", many(joins, "join"));
    let concern = Concern::new(Severity::Problem, Kind::DeadJobs, "tracked jobs", title)
        .advice(
            "`fedctl jobs --state dead` lists them. Mend the cause and retry them, or cancel them.",
        )
        .remedy(Remedy::SeeJobs(JobFilter::default().with_state(ListedState::Dead)));
    (joins > 0).then_some(concern)
}

/// The limits whose services refuse the calls of jobs outside batches. A batch has a concern of its own.
pub(super) fn of_limits(limits: &[LimitStatus]) -> Vec<Concern> {
    let mut refusing: Vec<_> = limits
        .iter()
        .filter(|it| it.refusal().is_some() && it.usage.waiters.iter().any(|it| it.batch.is_none()))
        .collect();
    refusing.dedup_by_key(|it| &it.name);
    let concern = |it: &LimitStatus| {
        Concern::new(Severity::Problem, Kind::Limit, &it.name, format!("The service of limit {} refuses every call", it.name))
            .error(it.refusal())
            .advice("Check the account's quota. The jobs go on by themselves once the service takes calls again.")
            .remedy(Remedy::SeeLimits)
    };
    refusing.into_iter().map(concern).collect()
}

fn of_group(rows: &[&QueueRow]) -> Option<Concern> {
    let first = rows.first()?;
    let names = listed(&rows.iter().map(|row| row.queue.as_str()).collect::<Vec<_>>());
    let jobs: u64 = rows.iter().map(|row| row.backlog()).sum();
    let waiting = match jobs {
        0 => "No job is waiting.".to_owned(),
        1 => "1 job is waiting.".to_owned(),
        _ => format!("{} are waiting.", many(jobs, "job")),
    };
    let concern = |severity, kind, words: &str, advice: &str| {
        Concern::new(severity, kind, &names, format!("{names} {words}"))
            .advice(format!("{waiting} {advice}"))
            .remedy(Remedy::SeeQueue(first.queue.to_string()))
    };
    Some(match &first.condition {
        Condition::Paused { by: Some(by), reason, since, until, id, .. } => {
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
            let remedy = match (rows, id) {
                ([_], Some(pause)) => {
                    Remedy::ResumeQueue { queue: first.queue.to_string(), pause: *pause }
                }
                _ => Remedy::SeeQueues,
            };
            Concern { remedies: vec![remedy], ..concern }
        }
        Condition::Holding { cause } => {
            let advice = "Mend the dependency, or wait for its quota. The workers go on by themselves, and no job loses an attempt.";
            concern(
                Severity::Problem,
                Kind::Outage,
                "waits for a dependency that is down or refuses its calls",
                advice,
            )
            .error(Some(cause))
        }
        _ if first.wrong_workers.is_some() => {
            let workers = first.wrong_workers.as_deref()?;
            let advice =
                "Give them this FEDERATION_DATABASE_URL, or run `fedctl relay --hand-off`.";
            concern(Severity::Problem, Kind::WrongWorker, &wrong_workers_obstacle(workers), advice)
        }
        condition @ Condition::Silent if jobs + first.running.unwrap_or(0) > 0 => {
            let advice = "If their machines are gone, evict them and start others. If not, mend their way to Postgres.";
            let concern =
                concern(Severity::Problem, Kind::NoWorker, &condition.obstacle()?, advice);
            Concern { remedies: vec![Remedy::SeeSilentWorkers], ..concern }
        }
        _ if jobs == 0 => return None,
        Condition::Missing => {
            let advice = "Add it with `fedctl topology add-queue` and `fedctl topology apply`, or cancel the jobs.";
            concern(Severity::Problem, Kind::MissingQueue, "does not exist", advice)
        }
        condition @ Condition::Paused { by: None, .. } => {
            let advice = "Resume them in their own application.";
            concern(Severity::Warning, Kind::SelfPause, &condition.obstacle()?, advice)
        }
        condition @ Condition::PausedOrHolding => {
            let advice = "No report from a database says which, so read their logs.";
            concern(Severity::Problem, Kind::Outage, &condition.obstacle()?, advice)
        }
        Condition::NoWorker => {
            let advice = format!("Start its worker, or `fedctl work {names} -- PROGRAM`.");
            concern(Severity::Problem, Kind::NoWorker, "has no worker", &advice)
        }
        Condition::Working | Condition::Silent | Condition::Unknown => return None,
    })
}
