//! How busy each queue is.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use federation_sdk::internal::{Counter, Depth, Management};
use serde::Deserialize;

/// A rate is taken over the shortest time that holds this many jobs, so that it
/// is fresh for quick jobs and steady for slow ones.
const ENOUGH_JOBS: f64 = 20.0;
const LEAST_SPAN_MS: f64 = 15_000.0;
const COLUMNS: &str = "name,exclusive,state,leader,online,messages_unacknowledged,messages_dlx,message_stats.ack_details.samples";

/// A queue's statistics. A new queue has none: absent is unknown, not 0.
#[derive(Deserialize)]
pub struct Load {
    name: String,
    #[serde(default)]
    exclusive: bool,
    state: Option<String>,
    /// The node that leads a quorum queue.
    leader: Option<String>,
    /// The nodes where a quorum queue is running.
    online: Option<Vec<String>>,
    #[serde(rename = "messages_unacknowledged")]
    pub running: Option<u64>,
    /// Jobs that a wait queue keeps because their work queue is full or missing.
    #[serde(rename = "messages_dlx")]
    pub overdue: Option<u64>,
    #[serde(default)]
    message_stats: serde_json::Value,
}

#[derive(Deserialize)]
struct Sample {
    #[serde(rename = "sample")]
    acks: f64,
    #[serde(rename = "timestamp")]
    ms: f64,
}

impl Load {
    pub async fn fetch(api: &Management) -> Result<BTreeMap<String, Self>> {
        let sampled = async |age: u32, every: u32| -> Result<BTreeMap<_, _>> {
            let query = format!("msg_rates_age={age}&msg_rates_incr={every}&columns={COLUMNS}");
            let loads: Vec<Self> = api.get(&["queues", api.vhost()], &query).await?;
            Ok(loads
                .into_iter()
                .filter(|it| !it.exclusive)
                .map(|it| (it.name.clone(), it))
                .collect())
        };
        // The broker keeps ten minutes in steps of 5 s, and an hour in steps of 60 s.
        let mut loads = sampled(600, 5).await?;
        let is_slow = |load: &Self| load.running > Some(0) && load.jobs() < ENOUGH_JOBS;
        if loads.values().any(is_slow) {
            for (name, hour) in sampled(3600, 60).await? {
                if loads.get(&name).is_some_and(|load| is_slow(load) && hour.jobs() > load.jobs()) {
                    loads.insert(name, hour);
                }
            }
        }
        Ok(loads)
    }

    fn is_down(&self) -> bool {
        let is_leaderless = self.online.as_ref().is_some_and(|online| {
            self.leader.as_ref().is_none_or(|leader| !online.contains(leader))
        });
        is_leaderless || matches!(self.state.as_deref(), Some("down" | "minority"))
    }

    fn samples(&self) -> Vec<Sample> {
        Vec::deserialize(&self.message_stats["ack_details"]["samples"]).unwrap_or_default()
    }

    fn jobs(&self) -> f64 {
        let samples = self.samples();
        samples.first().zip(samples.last()).map_or(0.0, |(new, old)| new.acks - old.acks)
    }

    /// Jobs settled a second.
    pub fn rate(&self) -> Option<f64> {
        rate(&self.samples())
    }
}

/// Acks a second, from `samples`, which are running totals with the newest first.
fn rate(samples: &[Sample]) -> Option<f64> {
    let (newest, oldest) = (samples.first()?, samples.last()?);
    let is_enough =
        |it: &&Sample| newest.acks - it.acks >= ENOUGH_JOBS && newest.ms - it.ms >= LEAST_SPAN_MS;
    // The time before the first job does not count.
    let start = samples.iter().find(|it| is_enough(it) || it.acks <= oldest.acks)?;
    let seconds = (newest.ms - start.ms) / 1000.0;
    Some(if seconds > 0.0 { (newest.acks - start.acks).max(0.0) / seconds } else { 0.0 })
}

pub fn time_to_drain(jobs: u64, rate: Option<f64>) -> Option<Duration> {
    let seconds = if jobs == 0 { 0.0 } else { jobs as f64 / rate? };
    Duration::try_from_secs_f64(seconds.ceil()).ok()
}

/// A queue's live counts. A quorum queue that is down answers like an empty one,
/// so its `load` is needed to tell them apart.
pub async fn depth(counter: &Counter, queue: &str, load: Option<&Load>) -> Result<Depth> {
    Ok(match counter.depth(queue).await? {
        Depth::Counted { ready: 0, consumers: 0 } if load.is_some_and(Load::is_down) => {
            Depth::Unknown
        }
        // Ask once more, because one slow answer is common on a busy broker.
        Depth::Unknown => counter.depth(queue).await?,
        depth => depth,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate_of(totals: impl IntoIterator<Item = u32>) -> Option<f64> {
        let samples = totals
            .into_iter()
            .zip(0..)
            .map(|(acks, age)| Sample { acks: acks.into(), ms: f64::from(age) * -5000.0 });
        rate(&samples.collect::<Vec<_>>())
    }

    #[test]
    fn a_rate_suits_quick_and_slow_jobs() {
        assert_eq!(rate_of([900, 800, 700, 600, 0, 0]), Some(20.0));
        assert_eq!(rate_of([100, 0, 0, 0, 0]), Some(20.0));
        assert_eq!(rate_of((0..=200).map(|age| (200 - age) / 100)), Some(2.0 / 505.0));
        assert_eq!((rate_of([7, 7, 7]), rate_of([])), (Some(0.0), None));
        assert_eq!(time_to_drain(5, Some(0.0)), None);
    }
}
