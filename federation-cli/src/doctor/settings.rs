//! Which value is in effect when a queue's argument, its policy and its
//! operator policy all give one.

use federation_sdk::internal::{Policy, Queue};
use regex::Regex;
use serde_json::Value;

use super::{Check, Finding};
use crate::management::{LiveTopology, is_quorum};

/// Policy keys that quorum queues do not support. The broker skips a whole policy that has one.
const NOT_FOR_QUORUM: [&str; 11] = [
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
    "queue-mode",
    "queue-master-locator",
    "max-priority",
    "max-age",
    "stream-max-segment-size-bytes",
    "initial-cluster-size",
];
const NOT_FOR_CLASSIC: [&str; 6] = [
    "delivery-limit",
    "dead-letter-strategy",
    "target-group-size",
    "max-age",
    "stream-max-segment-size-bytes",
    "initial-cluster-size",
];

/// A value in effect for a queue.
pub(super) struct Setting<'a> {
    pub value: &'a Value,
    pub source: Source<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Argument,
    Policy(&'a str),
    OperatorPolicy(&'a str),
}

impl LiveTopology {
    /// The queue's argument, its operator policy's value and its policy's, as far as each is set.
    fn settings<'a>(&'a self, queue: &'a Queue, key: &str) -> [Option<Setting<'a>>; 3] {
        let of = |policy: Option<&'a Policy>, source: fn(&'a str) -> Source<'a>| {
            Some(Setting { value: policy?.definition.get(key)?, source: source(&policy?.name) })
        };
        let argument = queue.arguments.get(&format!("x-{key}"));
        [
            argument.map(|value| Setting { value, source: Source::Argument }),
            of(
                governing(&self.operator_policies, queue, "operator_policy"),
                Source::OperatorPolicy,
            ),
            of(governing(&self.policies, queue, "policy"), Source::Policy),
        ]
    }

    /// The limit in effect, which is the lowest one.
    pub(super) fn limit<'a>(&'a self, queue: &'a Queue, key: &str) -> Option<(i64, Setting<'a>)> {
        let settings = self.settings(queue, key).into_iter().flatten();
        settings.filter_map(|it| Some((it.value.as_i64()?, it))).min_by_key(|(number, _)| *number)
    }

    /// The dead-letter setting in effect. The queue's own argument beats any policy.
    pub(super) fn choice<'a>(&'a self, queue: &'a Queue, key: &str) -> Option<&'a str> {
        self.settings(queue, key).into_iter().flatten().next()?.value.as_str()
    }

    /// The `overflow` in effect. A classic queue's argument overrides its policies, and a
    /// quorum queue's policies override its argument.
    pub(super) fn overflow<'a>(&'a self, queue: &'a Queue) -> Option<Setting<'a>> {
        let [argument, operator, policy] = self.settings(queue, "overflow");
        match is_quorum(queue) {
            true => operator.or(policy).or(argument),
            false => argument.or(operator).or(policy),
        }
    }

    /// Whether a full queue refuses publishes. A quorum queue treats `reject-publish-dlx`
    /// as `drop-head`.
    pub(super) fn refuses_when_full(&self, queue: &Queue) -> bool {
        self.overflow(queue).is_some_and(|Setting { value, .. }| {
            value == "reject-publish" || value == "reject-publish-dlx" && !is_quorum(queue)
        })
    }

    /// A policy that the broker skips for this queue because of an unsupported key, and that key.
    pub(super) fn skipped_policy<'a>(&'a self, queue: &Queue) -> Option<(&'a str, &'static str)> {
        let in_effect = governing(&self.policies, queue, "policy").map(|it| it.priority);
        let outranks = |policy: &&Policy| Some(policy.priority) > in_effect;
        let mut skipped = self.policies.iter().filter(outranks).filter(|it| selects(it, queue));
        skipped.find_map(|policy| Some((&*policy.name, unsupported_key(policy, queue)?)))
    }

    /// Reports operator policies whose queues we cannot work out. Their patterns may use
    /// lookaround, which our regex engine lacks, and RabbitMQ 3.10 does not name a
    /// queue's operator policy.
    pub(super) fn unreadable_policies(&self) -> impl Iterator<Item = Finding> {
        let is_named = self.queues.iter().any(|it| it.other.contains_key("operator_policy"));
        let is_unreadable = move |it: &&Policy| !is_named && Regex::new(&it.pattern).is_err();
        self.operator_policies.iter().filter(is_unreadable).map(|policy| {
            Finding::new(
                Check::Unchecked,
                format!("operator policy {}", policy.name),
                "the queues that this policy applies to could not be worked out",
                "check in the management UI that it puts no TTL, cap or expiry on a DLQ",
            )
        })
    }
}

/// The policy that the broker names in the queue's `field`, or else the one that it must choose.
fn governing<'a>(policies: &'a [Policy], queue: &Queue, field: &str) -> Option<&'a Policy> {
    let named = queue.other.get(field).and_then(Value::as_str);
    policies.iter().find(|policy| Some(&*policy.name) == named).or_else(|| {
        let applies = |it: &&Policy| unsupported_key(it, queue).is_none() && selects(it, queue);
        policies.iter().filter(applies).max_by_key(|policy| policy.priority)
    })
}

fn unsupported_key(policy: &Policy, queue: &Queue) -> Option<&'static str> {
    let keys = if is_quorum(queue) { &NOT_FOR_QUORUM[..] } else { &NOT_FOR_CLASSIC };
    keys.iter().copied().find(|key| policy.definition.contains_key(*key))
}

fn selects(policy: &Policy, queue: &Queue) -> bool {
    let kind = if is_quorum(queue) { "quorum_queues" } else { "classic_queues" };
    ["all", "queues", kind].contains(&&*policy.apply_to)
        && Regex::new(&policy.pattern).is_ok_and(|pattern| pattern.is_match(&queue.name))
}
