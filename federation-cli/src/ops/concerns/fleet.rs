//! Servers that are away, dead jobs, silent workers, schedules that do not fire, and the
//! doctor's findings.

use std::time::SystemTime;

use federation_sdk::Domain;

use super::{Concern, Kind, NEW_FOR, Remedy, Severity, listed};
use crate::{
    doctor::{self, Finding},
    ops::{
        dlq::{Filter, Snapshot},
        schedules::{ScheduleState, ScheduleStatus},
        workers::{State, Worker},
    },
    text::many,
};

/// More silent workers than this share one concern.
const MAX_SILENT_LISTED: usize = 3;

/// `subject` is `broker` or `database`.
pub fn of_server(subject: &str, name: &str, error: &str) -> Concern {
    Concern::new(Severity::Problem, Kind::Server, subject, format!("{name} is not answering"))
        .advice(error)
}

/// `snapshot` is `None` until the queue has been read.
pub fn of_dead_jobs(
    domain: &Domain,
    counted_now: u64,
    snapshot: Option<&Snapshot>,
) -> Option<Concern> {
    // The broker's count leaves out the jobs that a pass is looking at.
    let snapshot = snapshot.filter(|it| it.total > 0);
    let total = snapshot.map_or(counted_now, |it| counted_now.max(it.total as u64));
    let new = snapshot.map(|it| it.died_since(SystemTime::now() - NEW_FOR) as u64);
    let all = many(total, "dead job");
    let (severity, title) = match new {
        _ if total == 0 => return None,
        Some(0) if snapshot.is_some_and(|it| it.len() as u64 == total) => {
            (Severity::Note, format!("{domain} has {all}, and none is from the last day"))
        }
        // The queue keeps its order, so the jobs that the snapshot lacks are newer still.
        Some(new) if snapshot.is_some_and(|it| it.len() as u64 == new) => {
            (Severity::Problem, format!("{} died in {domain} in the last day", many(total, "job")))
        }
        _ => (Severity::Problem, format!("{domain} has {all}")),
    };
    let causes = snapshot.map(|it| it.causes(&Filter::default())).unwrap_or_default();
    let advice = match &causes[..] {
        [] | [_] => "Mend the cause, and then replay.".to_owned(),
        [largest, ..] => format!(
            "They have {}, and this one has {}. Mend each, and then replay.",
            many(causes.len() as u64, "cause"),
            many(largest.count as u64, "job")
        ),
    };
    let concern = Concern::new(severity, Kind::DeadJobs, domain.as_str(), title).advice(advice);
    let concern = concern.error(causes.first().map(|it| &*it.cause.sample.error));
    Some(concern.remedy(Remedy::SeeDead { domain: domain.to_string(), batch: None }))
}

/// A worker that is gone keeps no job from moving, so only the list of workers shows it.
pub fn of_workers(workers: &[Worker]) -> Vec<Concern> {
    let silent: Vec<_> =
        workers.iter().filter(|it| it.state == State::Silent && !it.is_gone).collect();
    let concern = |subject: &str, title, jobs: usize| match jobs {
        0 => Concern::new(Severity::Warning, Kind::SilentWorker, subject, title)
            .advice("No job was running there. If the machine is gone, evicting clears the list."),
        _ => Concern::new(Severity::Problem, Kind::SilentWorker, subject, title).advice(format!(
            "The broker may still keep {} there. If the machine is gone, evict to free them.",
            many(jobs as u64, "job")
        )),
    };
    if silent.len() > MAX_SILENT_LISTED {
        let names = listed(&silent.iter().map(|it| &*it.name).collect::<Vec<_>>());
        let title = format!("{} have stopped reporting", many(silent.len() as u64, "worker"));
        let all = concern(&names, title, silent.iter().map(|it| it.jobs.len()).sum());
        return vec![all.remedy(Remedy::SeeSilentWorkers)];
    }
    let of_one = |it: &Worker| {
        let title = format!("Worker {} {}", it.name, it.reason.as_deref().unwrap_or("is silent"));
        concern(&it.name, title, it.jobs.len()).remedy(Remedy::Evict { id: it.id.clone() })
    };
    silent.into_iter().map(of_one).collect()
}

pub fn of_schedule(schedule: &ScheduleStatus) -> Option<Concern> {
    let ScheduleStatus { name, queue, state, error, .. } = schedule;
    let concern = |severity, words| {
        Concern::new(severity, Kind::Schedule, name, format!("Schedule {name} {words}"))
    };
    let concern = match state {
        ScheduleState::Active | ScheduleState::Paused => return None,
        ScheduleState::Failing => concern(Severity::Problem, "cannot fire")
            .advice("Mend the cause, or replace it with `fedctl schedule add`.")
            .error(error.as_deref()),
        ScheduleState::Skipping => concern(Severity::Warning, "keeps skipping its turns")
            .advice("Its last job has not ended. Mend or cancel that job."),
        ScheduleState::Overdue => concern(Severity::Warning, "is overdue").advice(format!(
            "Start a worker of {queue} that has the database, or `fedctl relay {queue}`."
        )),
    };
    Some(concern.remedy(Remedy::SeeSchedule(name.clone())))
}

/// The problems that no other concern covers. The others are read more often.
pub fn of_findings(findings: &[Finding]) -> Vec<Concern> {
    let concern = |(finding, objects): (&Finding, Vec<&str>)| {
        let objects = listed(&objects);
        Concern::new(
            Severity::Problem,
            Kind::Doctor,
            &objects,
            format!("{objects}: {}", finding.fault),
        )
        .advice(&finding.remedy)
        .remedy(Remedy::SeeFindings)
    };
    let own = findings.iter().filter(|it| it.is_problem() && !it.shows_in_status());
    doctor::grouped(own).into_iter().map(concern).collect()
}
