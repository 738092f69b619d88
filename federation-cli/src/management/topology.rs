//! The queues, exchanges, bindings and policies that the broker has.

use anyhow::Result;
use federation_sdk::internal::{
    Binding, Definitions, Exchange, ExchangeRole, Management, Policy, Queue,
};
use serde_json::Value;

/// The objects that a vhost has now.
#[derive(Default)]
pub struct LiveTopology {
    pub policies: Vec<Policy>,
    pub operator_policies: Vec<Policy>,
    pub exchanges: Vec<Exchange>,
    pub queues: Vec<Queue>,
    pub bindings: Vec<Binding>,
}

pub fn is_quorum(queue: &Queue) -> bool {
    let declared = queue.arguments.get("x-queue-type");
    queue.other.get("type").or(declared).is_some_and(|kind| kind == "quorum")
}

impl LiveTopology {
    pub async fn fetch(api: &Management) -> Result<Self> {
        // With statistics, a queue's policy would be reported seconds late.
        let mut queues: Vec<Queue> =
            api.get(&["queues", api.vhost()], "disable_stats=true").await?;
        queues.retain(|queue| queue.other.get("exclusive") != Some(&Value::Bool(true)));
        Ok(Self {
            queues,
            policies: api.list("policies").await?,
            operator_policies: api.list("operator-policies").await?,
            exchanges: api.list("exchanges").await?,
            bindings: api.list("bindings").await?,
        })
    }

    /// Adds to `definitions` the work queues that only the broker has, with all that they need.
    pub fn complete(&self, mut definitions: Definitions) -> Definitions {
        let defined = definitions.work_queues();
        for queue in self.work_queues() {
            if let Some(name) = queue.name.parse().ok().filter(|name| !defined.contains(name)) {
                definitions.add_queue(&name);
            }
        }
        definitions
    }

    /// Whether the work exchange routes to this queue. A vhost may hold other
    /// applications' queues too.
    pub fn is_work_queue(&self, name: &str) -> bool {
        self.bindings
            .iter()
            .any(|it| it.source == ExchangeRole::Work.exchange() && it.destination == name)
    }

    pub fn work_queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.iter().filter(|queue| self.is_work_queue(&queue.name))
    }

    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.name == name)
    }
}
