//! Batches that have stopped, or will stop at their budget.

use super::{Concern, Kind, Severity, Way};
use crate::{
    ops::{
        batches::{BatchReport, Stall},
        status::{Fleet, QueueRow},
    },
    text::amount,
    web::{
        filters::counted,
        links::{encode, path},
    },
};

/// The queues that start no jobs, while the batch has jobs for them that could run.
pub fn stopped_stages<'a>(report: &BatchReport, fleet: &'a Fleet) -> Vec<&'a QueueRow> {
    let needed = report.needed_queues();
    let is_stopped = |row: &&QueueRow| row.condition.obstacle().is_some();
    fleet.queues.iter().filter(|row| needed.contains(&row.queue)).filter(is_stopped).collect()
}

/// What the batch itself has in its way. What its queues have is in [`of_queues`](super::of_queues).
pub fn of_batch(report: &BatchReport) -> Vec<Concern> {
    let BatchReport { name, status, stalls } = report;
    let concern = |severity, words: String| {
        Concern::new(severity, Kind::Batch, name, format!("Batch {name} {words}"))
    };
    let (page, pending) = (path(&["batches", name]), counted(status.pending, "job"));
    let mend = |concern: Concern| match status.causes.first() {
        Some(cause) => {
            let domain = cause.queue.split('.').next().unwrap_or_default();
            let dead = format!("{}?batch={}", path(&["dead", domain]), encode(name));
            concern.error(Some(&cause.error)).step(Way::Look, "Mend its dead jobs", dead)
        }
        None => concern,
    };
    let of_stall = |stall: &Stall| {
        Some(match *stall {
            Stall::Queue { .. } | Stall::WrongWorker { .. } => return None,
            Stall::Limit(ref held) => concern(
                Severity::Problem,
                format!("waits for limit {}, whose service refuses every call", held.limit),
            )
            .error(Some(held.cause.as_ref()?))
            .advice("It goes on by itself once the service takes calls again."),
            Stall::Pilot => {
                concern(Severity::Warning, format!("has run its pilot, with {pending} pending"))
                    .advice(format!(
                        "The whole batch will cost about {}.",
                        amount(report.status.projected_cost.unwrap_or_default())
                    ))
                    .step(Way::Act, "Go on", format!("{page}/resume"))
            }
            Stall::Paused => {
                concern(Severity::Warning, format!("is paused, with {pending} pending"))
                    .advice("None of them starts until you resume it.")
                    .step(Way::Act, "Resume", format!("{page}/resume"))
            }
            Stall::Budget { cost, budget, .. } => concern(
                Severity::Problem,
                format!("has stopped at its budget of {}", amount(budget)),
            )
            .advice(format!(
                "It has cost {}, with {pending} pending. A higher budget lets it go on.",
                amount(cost)
            ))
            .step(Way::Look, "Raise the budget", format!("{page}#limits")),
            Stall::MaxDead { max_dead } => {
                let limit = counted(max_dead, "dead job");
                mend(concern(Severity::Problem, format!("has stopped at its limit of {limit}"))).advice(
                format!("It has {pending} pending. Mend the dead jobs and resume it, or raise the limit."),
            )
            }
            Stall::Signal { jobs } => concern(
                Severity::Warning,
                format!("waits for the signals of {}", counted(jobs, "job")),
            )
            .advice("Each goes on at its signal, which `fedctl signal` sends, or at its timeout."),
            Stall::BlockedJoins { joins } => {
                let joins = counted(joins, "join");
                mend(concern(Severity::Problem, format!("cannot finish: dead jobs block {joins}")))
                    .advice("It goes on by itself once they have been replayed and have succeeded.")
            }
        })
    };
    let mut concerns: Vec<_> = stalls.iter().filter_map(of_stall).collect();
    if let Some((budget, total)) = status.budget.zip(status.projected_cost)
        && total > budget
        && report.state().is_running()
    {
        let words = format!("will stop at its budget of {} before it ends", amount(budget));
        concerns.push(
            concern(Severity::Warning, words)
                .advice(format!("At this pace the whole batch costs about {}.", amount(total)))
                .step(Way::Look, "Raise the budget", format!("{page}#limits")),
        );
    }
    concerns
}
