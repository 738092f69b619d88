//! Pauses that endanger jobs or are not obeyed, and backlogs that will expire before they drain.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use federation_sdk::internal::{
    Counter, Depth, FleetSnapshot, LedgerBacklog, Management, Pause, TrackedRetries,
};

use super::{Check, Condition, Finding, hazards::more_slots_than_deliveries};
use crate::{
    management::{LiveTopology, Load, depth, time_to_drain},
    text::{counted, span},
};

/// Every worker that reports has left the queue by the time that a pause is this old.
const OBEYED_AFTER: Duration = Duration::from_secs(5);

/// What the database knows. It is empty if there is none.
#[derive(Default)]
pub struct Recorded {
    pub fleet: FleetSnapshot,
    pub backlogs: BTreeMap<String, LedgerBacklog>,
    pub retries: Vec<TrackedRetries>,
    /// Of tracked jobs. A batch counts its own.
    pub blocked_joins: u64,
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
    rate: Option<f64>,
    ttl: Option<Duration>,
}

pub async fn backlogs(
    live: &LiveTopology,
    api: &Management,
    counter: &Counter,
    recorded: &Recorded,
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
        findings.extend(more_slots_than_deliveries(live, queue, consumers));
        let ttl = live.limit(queue, "message-ttl");
        let backlog = Backlog {
            queue: name,
            ready,
            consumers,
            rate: load.and_then(Load::rate),
            ttl: ttl.map(|(ms, _)| Duration::from_millis(ms.unsigned_abs())),
        };
        let summary = recorded.fleet.summary(name);
        if let Some(pause) = &summary.pause {
            findings.push(backlog.paused(pause));
            findings.extend(backlog.ignored(pause, summary.running));
        } else if consumers > 0 {
            findings.extend(backlog.expiring());
        }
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
}
