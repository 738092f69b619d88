//! Batches that have stopped, fail, or will stop at their budget.

use federation_sdk::{
    BatchStatus, PauseReason, QueueCounts,
    admin::{JobFilter, ListedState},
    internal::HeldBack,
};

use super::{Concern, Kind, Remedy, Severity};
use crate::{
    ops::batches::{BatchReport, BatchState, Stall},
    text::{amount, many, shell_word},
};

/// What the batch itself has in its way. What its queues have is in [`of_queues`](super::of_queues).
pub fn of_batch(report: &BatchReport) -> Vec<Concern> {
    let status = &report.status;
    let mut concerns: Vec<_> =
        report.stalls.iter().filter_map(|stall| of_stall(report, stall)).collect();
    concerns.extend(of_waits_to_retry(report));
    if report.state() == BatchState::Failed {
        // It has a rate only while a job has ended in the last day.
        let severity = if status.rate.is_some() { Severity::Problem } else { Severity::Note };
        let words = format!(
            "has ended with {} of its {} dead",
            crate::text::number(status.dead),
            many(status.total, "job")
        );
        let advice = format!(
            "Mend the cause, and `fedctl batch finish {}` runs them again.",
            shell_word(&report.name)
        );
        concerns.push(
            Concern {
                kind: Kind::DeadJobs,
                ..with_dead(report, concern(report, severity, &words))
            }
            .advice(advice),
        );
    }
    if let Some((budget, total)) = status.budget.zip(status.projected_cost)
        && total > budget
        && report.state().is_running()
    {
        let words = format!("will stop at its budget of {} before it ends", amount(budget));
        concerns.push(
            concern(report, Severity::Warning, &words)
                .advice(format!("At this pace the whole batch costs about {}.", amount(total)))
                .remedy(Remedy::RaiseBudget { batch: report.name.clone() }),
        );
    }
    concerns
}

/// The stages with jobs that wait to retry, if nothing else of the batch can run.
pub fn of_waits_to_retry(report: &BatchReport) -> Vec<Concern> {
    let BatchStatus { queues, is_cancelled, .. } = &report.status;
    let only_waits = |it: &QueueCounts| it.pending == it.delayed + it.joining;
    if *is_cancelled || !queues.iter().all(only_waits) {
        return Vec::new();
    }
    let concern = |stage: &QueueCounts| {
        let words = format!("waits to retry {} in {}", many(stage.retrying, "job"), stage.queue);
        failures(report, Severity::Warning, &words, stage, "Nothing else of it can run.")
    };
    queues.iter().filter(|it| it.retrying > 0 && !it.is_failing).map(concern).collect()
}

fn concern(report: &BatchReport, severity: Severity, words: &str) -> Concern {
    Concern::new(severity, Kind::Batch, &report.name, format!("Batch {} {words}", report.name))
}

fn jobs(report: &BatchReport, queue: Option<&str>, state: ListedState) -> JobFilter {
    let mut filter = JobFilter::default().with_batch(&report.name).with_state(state);
    filter.queue = queue.and_then(|it| it.parse().ok());
    filter
}

/// Adds the largest cause of its dead jobs, and the way to them.
fn with_dead(report: &BatchReport, concern: Concern) -> Concern {
    let Some(cause) = report.status.causes.first() else { return concern };
    let domain = cause.queue.split('.').next().unwrap_or_default().to_owned();
    concern
        .error(Some(&cause.error))
        .remedy(Remedy::SeeDead { domain, batch: Some(report.name.clone()) })
}

fn failures(
    report: &BatchReport,
    severity: Severity,
    words: &str,
    stage: &QueueCounts,
    effect: &str,
) -> Concern {
    let concern = Concern { kind: Kind::Failing, ..concern(report, severity, words) };
    let concern = match stage.retrying {
        0 => with_dead(report, concern)
            .advice(format!("{effect} Mend the cause, and it goes on by itself.")),
        _ => {
            let (name, retrying) =
                (shell_word(&report.name), jobs(report, Some(&stage.queue), ListedState::Retrying));
            let advice = format!(
                "{effect} Mend the cause, and `fedctl retry --batch {name} --queue {}` ends the waits.",
                stage.queue
            );
            concern
                .advice(advice)
                .remedy(Remedy::SeeJobs(retrying.clone()))
                .remedy(Remedy::RetryNow(retrying))
        }
    };
    concern.error(stage.error.as_deref())
}

fn of_stall(report: &BatchReport, stall: &Stall) -> Option<Concern> {
    let BatchStatus { pending, projected_cost, queues, .. } = &report.status;
    let (batch, name, pending) =
        (report.name.clone(), shell_word(&report.name), many(*pending, "job"));
    let concern = |severity, words: String| concern(report, severity, &words);
    Some(match stall {
        Stall::Queue { .. } | Stall::WrongWorker { .. } => return None,
        Stall::Failing { queue, .. } => failures(
            report,
            Severity::Problem,
            &format!("is failing: all recent runs in {queue} have failed"),
            queues.iter().find(|it| it.queue == *queue)?,
            "That stage tries only a few new jobs until one succeeds.",
        ),
        Stall::Limit(HeldBack { limit, cause: Some(cause), .. }) => {
            concern(Severity::Problem, format!("waits for limit {limit}, whose service refuses every call"))
                .error(Some(cause))
                .advice("Check the account's quota. The batch goes on by itself once the service takes calls again.")
                .remedy(Remedy::SeeLimits)
        }
        Stall::Limit(HeldBack { limit, .. }) => concern(Severity::Note, format!("is held back by limit {limit}"))
            .advice("Its jobs wait their turn. A higher limit lets it go faster.")
            .remedy(Remedy::SeeLimits),
        Stall::Pilot => concern(Severity::Warning, format!("has run its pilot, with {pending} pending"))
            .advice(format!(
                "The whole batch will cost about {}. `fedctl batch resume {name}` goes on.",
                amount(projected_cost.unwrap_or_default())
            ))
            .remedy(Remedy::SeeQuote { batch }),
        Stall::Paused => concern(Severity::Warning, format!("is paused, with {pending} pending"))
            .advice(format!("None of them starts until you resume it: `fedctl batch resume {name}`."))
            .remedy(Remedy::ResumeBatch { batch, pause: PauseReason::Requested }),
        Stall::Budget { cost, budget, .. } => concern(Severity::Problem, format!("has stopped at its budget of {}", amount(*budget)))
            .advice(format!(
                "It has cost {}, with {pending} pending. `fedctl batch resume {name} --budget AMOUNT` lets it go on.",
                amount(*cost)
            ))
            .remedy(Remedy::RaiseBudget { batch }),
        Stall::MaxDead { max_dead } => {
            let words = format!("has stopped at its limit of {}", many(*max_dead, "dead job"));
            let advice = format!("It has {pending} pending. Mend the dead jobs and resume it, or raise the limit.");
            with_dead(report, concern(Severity::Problem, words)).advice(advice)
        }
        Stall::Signal { jobs: count } => concern(Severity::Warning, format!("waits for the signals of {}", many(*count, "job")))
            .advice("Each goes on at its timeout, or at its signal. Send that from the job's page, or with `fedctl signal`.")
            .remedy(Remedy::SeeJobs(jobs(report, None, ListedState::Waiting))),
        Stall::BlockedJoins { joins } => {
            let words = format!("cannot finish: dead jobs block {}", many(*joins, "join"));
            with_dead(report, concern(Severity::Problem, words)).advice("It goes on by itself once they have been replayed and have succeeded.")
        }
    })
}
