//! How long the broker lets a worker hold a job. Its default of 30 minutes is
//! below a handler's default timeout. A policy can raise it from RabbitMQ 3.12
//! on, but a definitions file cannot carry that key, since 3.10 refuses it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use federation_sdk::{
    RetryPolicy,
    internal::{CONSUMER_TIMEOUT_MS, Definitions, Management, WORK_POLICIES},
};
use serde_json::Value;

use super::{Check, Finding};
use crate::{management::LiveTopology, text::span};

const KEY: &str = "consumer-timeout";
const FIRST_VERSION: [u32; 2] = [3, 12];

/// What the broker shows of its consumer timeouts.
pub struct ConsumerTimeouts {
    has_policy_key: bool,
    /// Each queue's timeout in milliseconds. The API reports the broker-wide setting only
    /// for a queue that has a consumer.
    reported: BTreeMap<String, u64>,
}

impl ConsumerTimeouts {
    pub async fn fetch(api: &Management) -> Result<Self> {
        // A broker without statistics refuses the request. Its timeouts are then unknown.
        let consumers: Vec<Value> = api.list("consumers").await.unwrap_or_default();
        let timeout = |it: &Value| {
            Some((it["queue"]["name"].as_str()?.to_owned(), it["consumer_timeout"].as_u64()?))
        };
        let reported = consumers.iter().filter_map(timeout).collect();
        Ok(Self { has_policy_key: api.version().await?[..] >= FIRST_VERSION[..], reported })
    }

    /// Adds `consumer-timeout` to the work queues' policies that lack it, if the broker supports
    /// the key. If the broker reports a longer timeout than ours, that one is used.
    pub fn set_in(&self, wanted: &mut Definitions, live: &LiveTopology) {
        let longest = self.reported.values().copied().fold(CONSUMER_TIMEOUT_MS, u64::max);
        keep_live_timeouts(wanted, live);
        let policies = wanted.policies.iter_mut().filter(|it| WORK_POLICIES.contains(&&*it.name));
        for policy in policies.filter(|_| self.has_policy_key) {
            policy.definition.entry(KEY).or_insert(longest.into());
        }
    }

    /// The work queues whose timeout is too short for a default handler, or cannot be seen.
    pub fn findings(&self, live: &LiveTopology) -> Vec<Finding> {
        let remedy = match self.has_policy_key {
            true => {
                "run `fedctl topology apply --file definitions.json`; a policy of your own \
                 needs the key consumer-timeout"
            }
            false => "see that rabbitmq.conf has `consumer_timeout = 86400000` on every node",
        };
        let handler_timeout = RetryPolicy::default().timeout();
        let mut findings = Vec::new();
        for queue in live.work_queues() {
            let set = live.limit(queue, KEY).filter(|_| self.has_policy_key);
            let ms =
                set.map(|(ms, _)| ms.unsigned_abs()).or(self.reported.get(&queue.name).copied());
            let (check, fault) = match ms.map(Duration::from_millis) {
                Some(timeout) if timeout > handler_timeout => continue,
                Some(timeout) => (
                    Check::ConsumerTimeout,
                    format!(
                        "consumer_timeout takes a job back after {}, and by default a handler may run for {}",
                        span(timeout),
                        span(handler_timeout)
                    ),
                ),
                None => (
                    Check::ConsumerTimeoutUnknown,
                    "consumer_timeout cannot be seen; by default it takes a job back after 30 minutes"
                        .to_owned(),
                ),
            };
            findings.push(Finding::new(check, &queue.name, fault, remedy));
        }
        findings
    }
}

/// Copies each live policy's timeout to the wanted policy if that has none, so that the
/// timeout is not reported as drift.
pub fn keep_live_timeouts(wanted: &mut Definitions, live: &LiveTopology) {
    for policy in &mut wanted.policies {
        let found = live.policies.iter().find(|it| it.name == policy.name);
        if let Some(timeout) = found.and_then(|it| it.definition.get(KEY)) {
            policy.definition.entry(KEY).or_insert(timeout.clone());
        }
    }
}
