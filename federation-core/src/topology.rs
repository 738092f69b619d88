//! The broker's objects, in the format of RabbitMQ's definitions file.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Domain, QueueName, wait_tier::Tier};

pub const VHOST: &str = "federation";
pub const USER: &str = "federation";
/// The header by which the wait exchange picks a wait queue.
pub const WAIT_HEADER: &str = "fed-wait";
/// A DLQ's delivery limit. It is high because each read of a dead job counts as a
/// delivery, and RabbitMQ 4 drops a message after 20 by default. -1 cannot mean
/// "unlimited" here, because 3.10 reads it as 0.
pub const DLQ_DELIVERY_LIMIT: u64 = 1_000_000;
/// A work queue's delivery limit. As the broker closes a dead process's channels, it offers the
/// job to that process's idle slots and counts each, so the limit must be above their number.
pub const WORK_DELIVERY_LIMIT: u64 = 10_000;
/// The broker's `consumer_timeout`: 24 h, as in `rabbitmq.conf`.
pub const CONSUMER_TIMEOUT_MS: u64 = 86_400_000;
/// The policies of quorum and of classic work queues.
pub const WORK_POLICIES: [&str; 2] = ["federation-quorum", "ha-default"];

const BUILT_IN_QUEUES: [&str; 5] =
    ["ocr.jobs", "fraud.rows", "edgar.ciks", "edgar.filings", "email.deliveries"];

pub type Table = Map<String, Value>;

/// The three exchanges that a job can be published to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExchangeRole {
    Work,
    Dead,
    Wait,
}

impl ExchangeRole {
    pub const ALL: [Self; 3] = [Self::Work, Self::Dead, Self::Wait];

    pub fn exchange(self) -> &'static str {
        match self {
            Self::Work => "federation.work",
            Self::Dead => "federation.dlx",
            Self::Wait => "federation.wait",
        }
    }
}

/// What a queue is for, as its name tells.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Work(QueueName),
    Dlq(Domain),
    Wait(Domain),
}

impl Role {
    pub fn of(name: &str) -> Option<Self> {
        if let Ok(queue) = name.parse() {
            return Some(Self::Work(queue));
        }
        let domain: Domain = name.split('.').next()?.parse().ok()?;
        if domain.dlq() == name {
            return Some(Self::Dlq(domain));
        }
        domain.wait_queues().iter().any(|queue| queue == name).then_some(Self::Wait(domain))
    }
}

/// A definitions file. Every object keeps its unknown keys in `other`, so that reading
/// and writing the file loses nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definitions {
    #[serde(flatten)]
    pub other: Table,
    pub policies: Vec<Policy>,
    pub exchanges: Vec<Exchange>,
    pub queues: Vec<Queue>,
    pub bindings: Vec<Binding>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to", default = "everything")]
    pub apply_to: String,
    #[serde(default)]
    pub priority: i64,
    pub definition: Table,
    #[serde(flatten)]
    pub other: Table,
}

fn everything() -> String {
    "all".to_owned()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    #[serde(flatten)]
    pub other: Table,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub name: String,
    pub durable: bool,
    #[serde(default)]
    pub arguments: Table,
    #[serde(flatten)]
    pub other: Table,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub source: String,
    pub destination: String,
    pub destination_type: String,
    pub routing_key: String,
    #[serde(default)]
    pub arguments: Table,
    #[serde(flatten)]
    pub other: Table,
}

impl Binding {
    /// Whether both route the same messages to the same place.
    pub fn same_route(&self, other: &Self) -> bool {
        (&self.source, &self.destination, &self.routing_key, &self.arguments)
            == (&other.source, &other.destination, &other.routing_key, &other.arguments)
    }
}

fn table(value: Value) -> Table {
    match value {
        Value::Object(table) => table,
        _ => Table::new(),
    }
}

impl Definitions {
    /// The exchanges and policies, and no queue.
    pub fn without_queues() -> Self {
        let mut definitions = Self::default();
        definitions.add_exchanges_and_policies();
        definitions
    }

    /// The exchanges and policies, and the queues of the example workers.
    pub fn built_in() -> Self {
        let mut definitions = Self::default();
        for queue in BUILT_IN_QUEUES.iter().flat_map(|name| name.parse()) {
            definitions.add_queue(&queue);
        }
        definitions
    }

    /// Adds a work queue and the objects that it needs. Existing objects are not changed.
    pub fn add_queue(&mut self, queue: &QueueName) {
        self.add_exchanges_and_policies();
        let domain = queue.domain();
        let dlq = domain.dlq();
        let dead_letters = json!({
            "x-dead-letter-exchange": ExchangeRole::Dead.exchange(),
            "x-dead-letter-routing-key": dlq,
        });
        self.add_bound(queue.as_str(), ExchangeRole::Work, dead_letters);
        self.add_bound(&dlq, ExchangeRole::Dead, json!({"x-delivery-limit": DLQ_DELIVERY_LIMIT}));
        for tier in Tier::ALL {
            let arguments = json!({
                "x-message-ttl": tier.ttl_ms,
                "x-dead-letter-exchange": ExchangeRole::Work.exchange(),
            });
            self.add_bound(&tier.queue(&domain), ExchangeRole::Wait, arguments);
        }
    }

    fn add_bound(&mut self, name: &str, role: ExchangeRole, arguments: Value) {
        if self.queues.iter().all(|queue| queue.name != name) {
            let mut arguments = table(arguments);
            arguments.insert("x-queue-type".into(), "quorum".into());
            let other = table(json!({"vhost": VHOST, "auto_delete": false}));
            self.queues.push(Queue { name: name.into(), durable: true, arguments, other });
        }
        let (routing_key, arguments) = match role {
            ExchangeRole::Wait => ("", json!({"x-match": "all", WAIT_HEADER: name})),
            ExchangeRole::Work | ExchangeRole::Dead => (name, json!({})),
        };
        let binding = Binding {
            source: role.exchange().into(),
            destination: name.into(),
            destination_type: "queue".into(),
            routing_key: routing_key.into(),
            arguments: table(arguments),
            other: table(json!({"vhost": VHOST})),
        };
        if !self.bindings.iter().any(|known| known.same_route(&binding)) {
            self.bindings.push(binding);
        }
    }

    fn add_exchanges_and_policies(&mut self) {
        self.other.entry("vhosts").or_insert_with(|| json!([{"name": VHOST}]));
        for role in ExchangeRole::ALL {
            if self.exchanges.iter().all(|exchange| exchange.name != role.exchange()) {
                self.exchanges.push(Exchange {
                    name: role.exchange().into(),
                    kind: if role == ExchangeRole::Wait { "headers" } else { "direct" }.into(),
                    durable: true,
                    other: table(json!({
                        "vhost": VHOST, "auto_delete": false, "internal": false, "arguments": {},
                    })),
                });
            }
        }
        for policy in policies() {
            if self.policies.iter().all(|known| known.name != policy.name) {
                self.policies.push(policy);
            }
        }
    }

    /// The work queues, in the file's order.
    pub fn work_queues(&self) -> Vec<QueueName> {
        self.queues.iter().flat_map(|queue| queue.name.parse()).collect()
    }
}

/// The shipped policies. Those that exempt DLQs and wait queues come first, so that an
/// import never puts a TTL on a DLQ, even for a moment.
fn policies() -> [Policy; 4] {
    let policy = |name: &str, pattern: &str, priority, parts: &[&Value]| Policy {
        name: name.into(),
        pattern: pattern.into(),
        apply_to: "queues".into(),
        priority,
        definition: parts.iter().flat_map(|&part| table(part.clone())).collect(),
        other: table(json!({"vhost": VHOST})),
    };
    let refuse = json!({"overflow": "reject-publish"});
    let limits = json!({"message-ttl": 604_800_000, "max-length": 100_000});
    let at_least_once = json!({"dead-letter-strategy": "at-least-once"});
    let deliveries = json!({"delivery-limit": WORK_DELIVERY_LIMIT});
    let [quorum, classic] = WORK_POLICIES;
    [
        policy("federation-dlq", r"^[^.]+\.dlq$", 10, &[&refuse]),
        policy("federation-wait", r"^[^.]+\.wait\.", 10, &[&refuse, &at_least_once]),
        policy(quorum, ".*", 5, &[&refuse, &limits, &at_least_once, &deliveries]),
        policy(classic, ".*", 0, &[&refuse, &limits]),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_a_queue_twice_changes_nothing_and_unknown_keys_survive() {
        let mut definitions: Definitions = serde_json::from_value(json!({
            "parameters": [1],
            "queues": [{"name": "a.b", "durable": true, "note": "kept"}],
        }))
        .unwrap();
        definitions.add_queue(&"a.b".parse().unwrap());
        let once = definitions.clone();
        definitions.add_queue(&"a.b".parse().unwrap());
        assert_eq!(definitions, once);
        let file = serde_json::to_value(&definitions).unwrap();
        assert_eq!(
            (&file["parameters"], &file["queues"][0]["note"]),
            (&json!([1]), &json!("kept"))
        );
        assert_eq!((definitions.queues.len(), definitions.bindings.len()), (9, 9));
    }
}
