//! Backlogs that have no worker, or that will expire before they drain.

use std::time::Duration;

use anyhow::Result;
use federation_sdk::internal::{Counter, Depth, Management};

use super::{Check, Finding};
use crate::{
    management::{LiveTopology, Load, depth, time_to_drain},
    text::{counted, span},
};

pub async fn backlogs(
    live: &LiveTopology,
    api: &Management,
    counter: &Counter,
) -> Result<Vec<Finding>> {
    let loads = Load::fetch(api).await?;
    let mut findings = Vec::new();
    for queue in live.work_queues() {
        let (ready, workers) = match depth(counter, &queue.name, loads.get(&queue.name)).await? {
            Depth::Counted { ready: 0, .. } | Depth::Missing => continue,
            Depth::Counted { ready, consumers } => (ready, consumers),
            Depth::Unknown => {
                let fault = "the queue does not answer, so its backlog could not be checked";
                let remedy = "see whether the broker is overloaded, or most of its nodes are down";
                findings.push(Finding::new(Check::Unchecked, &queue.name, fault, remedy));
                continue;
            }
        };
        let drain = time_to_drain(ready.into(), loads.get(&queue.name).and_then(Load::rate));
        let ttl = live
            .limit(queue, "message-ttl")
            .map(|(ms, _)| Duration::from_millis(ms.unsigned_abs()));
        let backlog = counted(ready, "job");
        if workers == 0 {
            let fault = format!("a backlog of {backlog} has no worker");
            let remedy =
                "start a worker; one that is paused, or holding for a dependency, does not count";
            findings.push(Finding::new(Check::NoWorker, &queue.name, fault, remedy));
        } else if let Some((drain, ttl)) = drain.zip(ttl).filter(|(drain, ttl)| drain > ttl) {
            let fault = format!(
                "a backlog of {backlog} will take {} to drain, and its TTL is {}",
                span(drain),
                span(ttl)
            );
            let needed = (f64::from(workers) * drain.div_duration_f64(ttl)).ceil();
            let remedy = format!(
                "run {needed} workers, or load such jobs with `fedctl batch submit`; expired jobs go to the DLQ"
            );
            findings.push(Finding::new(Check::Backlog, &queue.name, fault, remedy));
        }
    }
    Ok(findings)
}
