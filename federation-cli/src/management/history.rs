//! A queue's length over time, from the samples that the broker keeps.

use std::str::FromStr;

use anyhow::Result;
use chrono::{DateTime, Utc};
use federation_sdk::{QueueName, internal::Management};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How far back to look. These are the periods that the broker keeps by default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
pub enum Period {
    #[default]
    #[serde(rename = "10m")]
    TenMinutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "8h")]
    EightHours,
    #[serde(rename = "1d")]
    Day,
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "10m" => Ok(Self::TenMinutes),
            "1h" => Ok(Self::Hour),
            "8h" => Ok(Self::EightHours),
            "1d" => Ok(Self::Day),
            _ => Err("write 10m, 1h, 8h or 1d"),
        }
    }
}

impl Period {
    /// Its length, and the time between two of its samples.
    fn seconds(self) -> (u32, u32) {
        match self {
            Self::TenMinutes => (600, 5),
            Self::Hour => (3600, 60),
            Self::EightHours => (28_800, 600),
            Self::Day => (86_400, 1800),
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct DepthSample {
    pub at: DateTime<Utc>,
    pub ready: u64,
    pub running: u64,
}

#[derive(Deserialize)]
struct Sample {
    sample: u64,
    #[serde(with = "chrono::serde::ts_milliseconds")]
    timestamp: DateTime<Utc>,
}

/// The oldest first. A new queue has none, and so has a broker that keeps no statistics.
pub async fn depth_history(
    api: &Management,
    queue: &QueueName,
    period: Period,
) -> Result<Vec<DepthSample>> {
    let (age, step) = period.seconds();
    let query = format!(
        "lengths_age={age}&lengths_incr={step}\
         &columns=messages_ready_details,messages_unacknowledged_details"
    );
    let answer: Value = api.get(&["queues", api.vhost(), queue.as_str()], &query).await?;
    let [ready, running] = ["messages_ready_details", "messages_unacknowledged_details"]
        .map(|name| Vec::<Sample>::deserialize(&answer[name]["samples"]).unwrap_or_default());
    let sample = |(ready, running): (&Sample, &Sample)| DepthSample {
        at: ready.timestamp,
        ready: ready.sample,
        running: running.sample,
    };
    Ok(ready.iter().zip(&running).map(sample).rev().collect())
}
