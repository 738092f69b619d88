//! Backlogs that are paused or on hold, that have no worker or no sender, or that will
//! expire before they drain.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use federation_sdk::internal::{Counter, Depth, FleetSnapshot, LedgerBacklog, Management, Pause};

use super::{Check, Condition, Finding, wrong_workers, wrong_workers_obstacle};
use crate::{
    management::{Client, LiveTopology, Load, depth, time_to_drain},
    text::{counted, span},
};

/// Every worker that reports has left the queue by the time that a pause is this old.
const OBEYED_AFTER: Duration = Duration::from_secs(5);

/// What the database knows. It is empty if there is none.
#[derive(Default)]
pub struct Recorded {
    pub fleet: FleetSnapshot,
    pub backlogs: BTreeMap<String, LedgerBacklog>,
}

impl Recorded {
    /// The due jobs that the ledger holds for `queue`.
    pub fn held(&self, queue: &str) -> u64 {
        self.backlogs.get(queue).map_or(0, |backlog| backlog.held)
    }
}

/// One work queue's figures.
struct Backlog<'a> {
    queue: &'a str,
    ready: u32,
    consumers: u32,
    ledger: LedgerBacklog,
    rate: Option<f64>,
    ttl: Option<Duration>,
}

pub async fn backlogs(
    live: &LiveTopology,
    api: &Management,
    counter: &Counter,
    recorded: &Recorded,
    clients: &[Client],
) -> Result<Vec<Finding>> {
    let loads = Load::fetch(api).await?;
    let mut findings = Vec::new();
    for queue in live.work_queues() {
        let (name, load) = (queue.name.as_str(), loads.get(&queue.name));
        let depth = depth(counter, name, load).await?;
        let (ready, consumers) = match depth {
            Depth::Missing => continue,
            Depth::Counted { ready, consumers } => (ready, consumers),
            Depth::Unknown => {
                let fault = "the queue does not answer, so its backlog could not be checked";
                let remedy = "see whether the broker is overloaded, or most of its nodes are down";
                findings.push(Finding::new(Check::Unchecked, name, fault, remedy));
                continue;
            }
        };
        let ttl = live.limit(queue, "message-ttl");
        let backlog = Backlog {
            queue: name,
            ready,
            consumers,
            ledger: recorded.backlogs.get(name).cloned().unwrap_or_default(),
            rate: load.and_then(Load::rate),
            ttl: ttl.map(|(ms, _)| Duration::from_millis(ms.unsigned_abs())),
        };
        let summary = recorded.fleet.summary(name);
        if let Some(pause) = &summary.pause {
            findings.push(backlog.paused(pause));
            findings.extend(backlog.ignored(pause, summary.running));
        } else {
            findings.extend(
                backlog.stalled(&Condition::of(&summary, depth).with_clients(name, clients)),
            );
            match wrong_workers(&recorded.fleet, clients, name, consumers) {
                Some(names) if backlog.ledger.queued > 0 => {
                    findings.push(backlog.given_back(&names))
                }
                _ => findings.extend(backlog.unsent()),
            }
        }
    }
    let is_stranded = |(queue, _): &(&String, _)| !live.is_work_queue(queue);
    for (queue, backlog) in recorded.backlogs.iter().filter(is_stranded) {
        let fault = format!(
            "the ledger holds {} for a queue that does not exist",
            counted(backlog.held + backlog.queued, "due job")
        );
        let remedy =
            "add the queue with `fedctl topology add-queue` and `apply`, or cancel the jobs";
        findings.push(Finding::new(Check::Unsent, queue, fault, remedy));
    }
    Ok(findings)
}

impl Backlog<'_> {
    fn finding(&self, check: Check, fault: String, remedy: impl Into<String>) -> Finding {
        Finding::new(check, self.queue, fault, remedy)
    }

    /// The broker does not say how old a queue's jobs are. So a pause is a problem once it has
    /// used half of their TTL, or is set to.
    fn paused(&self, pause: &Pause) -> Finding {
        let planned = pause.until.and_then(|end| (end - pause.since).to_std().ok());
        let length = planned.unwrap_or_default().max(pause.age);
        let state =
            format!("the queue {}", Condition::paused(pause).obstacle().unwrap_or_default());
        match self.ttl.filter(|_| self.ready > 0) {
            Some(ttl) if length >= ttl / 2 => self.finding(
                Check::PauseOutlastsJobs,
                format!(
                    "{state}; it has {}, and jobs expire after {} even while it is paused",
                    counted(self.ready, "job"),
                    span(ttl)
                ),
                "run `fedctl resume`, or replay the jobs from the DLQ once they have expired",
            ),
            _ => self.finding(Check::Paused, state, "run `fedctl resume` when it should go on"),
        }
    }

    /// A quorum queue counts the consumer of a worker that has obeyed until its job ends.
    fn ignored(&self, pause: &Pause, running: u32) -> Option<Finding> {
        let others = self.consumers.saturating_sub(running);
        (others > 0 && pause.age >= OBEYED_AFTER).then(|| {
            let fault = format!("the queue is paused, but has {}", counted(others, "consumer"));
            let remedy = "stop the workers that `fedctl workers` shows as unknown or silent";
            self.finding(Check::PauseIgnored, fault, remedy)
        })
    }

    fn stalled(&self, condition: &Condition) -> Option<Finding> {
        let jobs = u64::from(self.ready) + self.ledger.held;
        let backlog = format!("a backlog of {}", counted(jobs, "job"));
        let obstacle = condition.obstacle().unwrap_or_default();
        let (check, remedy) = match condition {
            _ if jobs == 0 => return None,
            Condition::Holding { .. } => {
                (Check::Holding, "mend the dependency; the workers resume by themselves")
            }
            Condition::PausedOrHolding => (
                Check::Holding,
                "read their logs; with FEDERATION_DATABASE_URL, `fedctl workers` would say why",
            ),
            Condition::Paused { .. } => (Check::Paused, "resume them in their own application"),
            Condition::NoWorker => (Check::NoWorker, "start a worker"),
            Condition::Working | Condition::Missing | Condition::Unknown => return self.expiring(),
        };
        Some(self.finding(check, format!("{backlog} {obstacle}"), remedy))
    }

    /// Only the jobs in the broker expire.
    fn expiring(&self) -> Option<Finding> {
        let drain = time_to_drain(self.ready.into(), self.rate);
        let (drain, ttl) = drain.zip(self.ttl).filter(|(drain, ttl)| drain > ttl)?;
        let fault = format!(
            "a backlog of {} will take {} to drain, and its TTL is {}",
            counted(self.ready, "job"),
            span(drain),
            span(ttl)
        );
        let needed = (f64::from(self.consumers.max(1)) * drain.div_duration_f64(ttl)).ceil();
        let remedy = format!(
            "run {needed} workers, or load such jobs with `fedctl batch submit`; expired jobs go to the DLQ"
        );
        Some(self.finding(Check::Backlog, fault, remedy))
    }

    fn given_back(&self, workers: &[String]) -> Finding {
        let jobs = counted(self.ledger.held + self.ledger.queued, "job");
        let fault =
            format!("the ledger has {jobs} for a queue that {}", wrong_workers_obstacle(workers));
        self.finding(
            Check::Unsent,
            fault,
            "give them FEDERATION_DATABASE_URL, or run `fedctl relay --hand-off`",
        )
    }

    /// While the queue has jobs, the held ones may only be waiting for room in their window.
    fn unsent(&self) -> Option<Finding> {
        (self.ledger.held > 0 && !self.ledger.has_sender && self.ready == 0).then(|| {
            let fault = format!(
                "the ledger holds {} that nobody sends",
                counted(self.ledger.held, "due job")
            );
            let remedy =
                "give a worker of this queue FEDERATION_DATABASE_URL, or run `fedctl relay --hand-off`";
            self.finding(Check::Unsent, fault, remedy)
        })
    }
}
