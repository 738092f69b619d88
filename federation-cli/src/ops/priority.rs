//! Whether the broker lets a job of high priority pass a queue's backlog.

use std::time::Duration;

use anyhow::Result;
use federation_sdk::{
    Config, QueueName,
    internal::{Management, Queue},
};
use serde::Serialize;

use crate::management::is_quorum;

/// The management API's timeout. It is short, because the answer only decides a warning.
const API_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PrioritySupport {
    Honoured,
    /// A quorum queue ignores priority before RabbitMQ 4.0.
    OldBroker,
    /// A classic queue ignores priority unless it was declared with `x-max-priority`.
    ClassicQueue,
    /// The management API did not say.
    Unknown,
}

impl PrioritySupport {
    /// What to tell someone who asked for high priority on `queue`.
    pub fn warning(self, queue: &QueueName) -> Option<String> {
        let cause = match self {
            Self::Honoured => return None,
            Self::OldBroker => "RabbitMQ before 4.0 ignores priority on a quorum queue",
            Self::ClassicQueue => "a classic queue without x-max-priority ignores priority",
            Self::Unknown => {
                return Some(format!(
                    "warning: the management API did not say whether {queue} honours priority, \
                     which needs RabbitMQ 4.0 or later"
                ));
            }
        };
        Some(format!("warning: {cause}, so these jobs wait behind those that are in {queue}"))
    }
}

/// Asks the management API about `queue`. It never fails, since jobs are sent either way.
pub async fn support(config: &Config, queue: &QueueName) -> PrioritySupport {
    ask(config, queue).await.unwrap_or(PrioritySupport::Unknown)
}

async fn ask(config: &Config, queue: &QueueName) -> Result<PrioritySupport> {
    let api = Management::new(config)?.with_timeout(API_TIMEOUT);
    let path = ["queues", api.vhost(), queue.as_str()];
    let queue: Queue = api.get(&path, "disable_stats=true").await?;
    if !is_quorum(&queue) {
        let levels = queue.arguments.get("x-max-priority").and_then(|it| it.as_u64());
        return Ok(match levels {
            Some(1..) => PrioritySupport::Honoured,
            _ => PrioritySupport::ClassicQueue,
        });
    }
    Ok(match api.version().await?.first() {
        Some(4..) => PrioritySupport::Honoured,
        Some(_) => PrioritySupport::OldBroker,
        None => PrioritySupport::Unknown,
    })
}
