use anyhow::Result;
use federation_sdk::internal::{Binding, Definitions, Exchange, Lane, Policy, Queue};
use regex::Regex;
use serde_json::Value;

use crate::management::Management;

/// The objects that a vhost has now.
#[derive(Default)]
pub struct Shape {
    pub(super) policies: Vec<Policy>,
    pub(super) operator_policies: Vec<Policy>,
    pub(super) exchanges: Vec<Exchange>,
    pub(super) queues: Vec<Queue>,
    pub(super) bindings: Vec<Binding>,
}

/// Where a queue's setting comes from.
pub(super) struct Setting<'a> {
    pub value: &'a Value,
    /// `None` for an argument of the queue itself.
    pub policy: Option<&'a Policy>,
}

pub(super) fn is_quorum(queue: &Queue) -> bool {
    let declared = queue.arguments.get("x-queue-type");
    queue.other.get("type").or(declared).is_some_and(|kind| kind == "quorum")
}

impl Shape {
    pub async fn fetch(api: &Management) -> Result<Self> {
        let mut queues: Vec<Queue> = api.get(&["queues", &api.vhost], "disable_stats=true").await?;
        queues.retain(|queue| queue.other.get("exclusive") != Some(&Value::Bool(true)));
        Ok(Self {
            queues,
            policies: api.list("policies").await?,
            operator_policies: api.list("operator-policies").await?,
            exchanges: api.list("exchanges").await?,
            bindings: api.list("bindings").await?,
        })
    }

    /// The definitions, with what this broker's further work queues need.
    pub fn complete(&self, mut definitions: Definitions) -> Definitions {
        let defined = definitions.work_queues();
        for queue in self.queues.iter().filter(|queue| self.is_work_queue(&queue.name)) {
            if let Some(name) = queue.name.parse().ok().filter(|name| !defined.contains(name)) {
                definitions.add_queue(&name);
            }
        }
        definitions
    }

    /// A vhost may hold other applications' queues too.
    pub(super) fn is_work_queue(&self, name: &str) -> bool {
        self.bindings.iter().any(|it| it.source == Lane::Work.exchange() && it.destination == name)
    }

    pub(super) fn queue(&self, name: &str) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// A queue's argument, its policy's value and its operator policy's, as far as each is set.
    fn settings<'a>(&'a self, queue: &'a Queue, key: &str) -> impl Iterator<Item = Setting<'a>> {
        let own =
            queue.arguments.get(&format!("x-{key}")).map(|value| Setting { value, policy: None });
        let policies = [&self.policies, &self.operator_policies].map(|all| governing(all, queue));
        let given = policies.into_iter().flatten().filter_map(move |policy| {
            Some(Setting { value: policy.definition.get(key)?, policy: Some(policy) })
        });
        own.into_iter().chain(given)
    }

    /// Of limits, the lowest holds.
    pub(super) fn limit<'a>(&'a self, queue: &'a Queue, key: &str) -> Option<(i64, Setting<'a>)> {
        let numbers = self.settings(queue, key).filter_map(|it| Some((it.value.as_i64()?, it)));
        numbers.min_by_key(|(number, _)| *number)
    }

    /// Of other settings, the queue's own argument holds.
    pub(super) fn choice<'a>(&'a self, queue: &'a Queue, key: &str) -> Option<&'a str> {
        self.settings(queue, key).next()?.value.as_str()
    }
}

/// Worked out here, because the API reports a queue's policy seconds late.
fn governing<'a>(policies: &'a [Policy], queue: &Queue) -> Option<&'a Policy> {
    let kind = if is_quorum(queue) { "quorum_queues" } else { "classic_queues" };
    let applies = |policy: &&Policy| {
        let is_quorum_only = ["delivery-limit", "dead-letter-strategy"]
            .iter()
            .any(|key| policy.definition.contains_key(*key));
        ["all", "queues", kind].contains(&&*policy.apply_to)
            && (is_quorum(queue) || !is_quorum_only)
            && matches(policy, queue)
    };
    policies.iter().filter(applies).max_by_key(|policy| policy.priority)
}

fn matches(policy: &Policy, queue: &Queue) -> bool {
    // The broker's patterns may look around, which ours cannot: then its word counts.
    let reported =
        ["policy", "operator_policy"].map(|key| queue.other.get(key).and_then(Value::as_str));
    Regex::new(&policy.pattern)
        .map_or(reported.contains(&Some(&policy.name)), |pattern| pattern.is_match(&queue.name))
}
