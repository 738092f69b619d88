//! How the broker differs from the definitions.

use std::fmt;

use federation_sdk::internal::{Binding, Definitions, Exchange, Policy, Queue, WORK_POLICIES};
use serde_json::Value;

use super::{APPLY, Check, Finding};
use crate::management::{LiveTopology, is_quorum};

/// A difference that can be mended without touching any job.
pub enum Change<'a> {
    AddPolicy(&'a Policy),
    UpdatePolicy(&'a Policy),
    AddExchange(&'a Exchange),
    AddQueue(&'a Queue),
    AddBinding(&'a Binding),
}

impl Change<'_> {
    fn object(&self) -> String {
        match self {
            Self::AddPolicy(it) | Self::UpdatePolicy(it) => format!("policy {}", it.name),
            Self::AddExchange(it) => format!("exchange {}", it.name),
            Self::AddQueue(it) => format!("queue {}", it.name),
            Self::AddBinding(it) => format!("binding {} -> {}", it.source, it.destination),
        }
    }

    pub fn finding(&self) -> Finding {
        match self {
            Self::UpdatePolicy(_) => Finding::new(
                Check::Drift,
                self.object(),
                "a policy differs from the definitions",
                APPLY,
            ),
            _ => Finding::new(
                Check::Missing,
                self.object(),
                "objects of the definitions are missing",
                APPLY,
            ),
        }
    }
}

impl fmt::Display for Change<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if matches!(self, Self::UpdatePolicy(_)) { "update" } else { "add" };
        write!(f, "{verb} {}", self.object())
    }
}

/// Takes the operator's tuning of the work queues' policies into built-in definitions: the limits,
/// and any key that those lack. What keeps jobs from being dropped is not open to tuning.
pub fn keep_tuning(wanted: &mut Definitions, live: &LiveTopology) {
    const LIMITS: [&str; 3] = ["max-length", "message-ttl", "delivery-limit"];
    const HARMFUL: [&str; 3] = ["expires", "dead-letter-exchange", "dead-letter-routing-key"];
    for policy in wanted.policies.iter_mut().filter(|it| WORK_POLICIES.contains(&&*it.name)) {
        let find = |name: &str| live.policies.iter().find(|it| it.name == name);
        let definition = &mut policy.definition;
        if let Some(found) = find(&policy.name) {
            definition.retain(|key, _| !LIMITS.contains(&&**key));
            for (key, value) in
                found.definition.iter().filter(|(key, _)| !HARMFUL.contains(&&***key))
            {
                definition.entry(key).or_insert(value.clone());
            }
        } else if let Some(other) = WORK_POLICIES.into_iter().find_map(find) {
            // A new policy takes queues over from the other one, so it takes its limits too.
            for (key, value) in definition.iter_mut().filter(|(key, _)| LIMITS.contains(&&***key)) {
                other.definition.get(key).into_iter().for_each(|tuned| value.clone_from(tuned));
            }
        }
    }
}

/// The changes in a safe order: the policies that exempt DLQs from the TTL come first.
pub fn changes<'a>(wanted: &'a Definitions, live: &LiveTopology) -> Vec<Change<'a>> {
    let mut policies: Vec<_> = wanted.policies.iter().collect();
    policies.sort_by_key(|policy| std::cmp::Reverse(policy.priority));
    let policies = policies.into_iter().filter_map(|policy| {
        let Some(found) = live.policies.iter().find(|it| it.name == policy.name) else {
            return Some(Change::AddPolicy(policy));
        };
        (*found != Policy { other: found.other.clone(), ..policy.clone() })
            .then_some(Change::UpdatePolicy(policy))
    });
    let exchanges = wanted
        .exchanges
        .iter()
        .filter(|it| live.exchanges.iter().all(|found| found.name != it.name));
    let queues = wanted.queues.iter().filter(|it| live.queue(&it.name).is_none());
    let bindings =
        wanted.bindings.iter().filter(|it| !live.bindings.iter().any(|found| found.same_route(it)));
    policies
        .chain(exchanges.map(Change::AddExchange))
        .chain(queues.map(Change::AddQueue))
        .chain(bindings.map(Change::AddBinding))
        .collect()
}

/// Differences that only deleting the object can mend.
pub fn mismatches(wanted: &Definitions, live: &LiveTopology) -> Vec<Finding> {
    const RECREATE: &str = "it cannot be changed in place: stop its clients, let it empty, delete it, \
                            and run `fedctl topology apply --file definitions.json`";
    let mut findings = Vec::new();
    for exchange in &wanted.exchanges {
        let found = live.exchanges.iter().find(|found| found.name == exchange.name);
        if found
            .is_some_and(|found| (&found.kind, found.durable) != (&exchange.kind, exchange.durable))
        {
            let fault = format!("the exchange should be durable and of type {}", exchange.kind);
            findings.push(Finding::new(Check::Drift, &exchange.name, fault, RECREATE));
        }
    }
    for (queue, found) in wanted.queues.iter().filter_map(|it| Some((it, live.queue(&it.name)?))) {
        let is_older = is_quorum(queue) && !is_quorum(found);
        if is_older {
            let remedy =
                "none needed: jobs are as safe, but a classic queue is not replicated in a cluster";
            findings.push(Finding::new(
                Check::ClassicQueue,
                &queue.name,
                "classic queues are kept as they are",
                remedy,
            ));
        }
        let mut faults = Vec::new();
        if queue.durable && !found.durable {
            faults.push("the queue is not durable".to_owned());
        }
        let keys: std::collections::BTreeSet<_> =
            queue.arguments.keys().chain(found.arguments.keys()).collect();
        for key in keys.into_iter().filter(|key| *key != "x-queue-type") {
            let [should, is] = [queue, found]
                .map(|it| it.arguments.get(key).map_or("unset".into(), Value::to_string));
            // A queue from the older topology may have extra arguments. `hazards` checks
            // their effect.
            let is_tolerated =
                is_older && (key == "x-delivery-limit" || !queue.arguments.contains_key(key));
            if should != is && !is_tolerated {
                faults.push(format!("argument {key} is {is}, and the definitions say {should}"));
            }
        }
        findings.extend(
            faults
                .into_iter()
                .map(|fault| Finding::new(Check::Drift, &queue.name, fault, RECREATE)),
        );
    }
    findings
}
