//! Pauses and resumes queues for the whole fleet.

mod obedience;
mod reading;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use federation_sdk::internal::{Pause, Resume, Scope};
use federation_sdk::{
    Config, QueueName,
    internal::{Counter, Depth, FleetRecords},
};
use serde::Serialize;
use tokio::time::timeout;

use self::obedience::Broker;
pub use self::{obedience::Until, reading::Obedience};
use super::{activity::Actor, conditions::OPTIONAL_TIMEOUT};

const MAX_REASON_CHARS: usize = 500;
const LONGEST_PAUSE: Duration = Duration::from_secs(366 * 24 * 3600);

pub struct PauseRequest {
    pub scope: Scope,
    pub reason: Option<String>,
    /// `None` for a pause that lasts until it is lifted.
    pub length: Option<Duration>,
    pub wait_until: Until,
}

#[derive(Serialize)]
pub struct Paused {
    pub pauses: Vec<Pause>,
    #[serde(flatten)]
    pub obedience: Obedience,
}

/// Stores a pause and waits for the workers to obey it. It stays in force even if some do
/// not. `on_wait` is told how many jobs are still running, whenever that changes.
pub async fn pause(
    config: &Config,
    actor: &Actor,
    request: &PauseRequest,
    on_wait: impl Fn(usize),
) -> Result<Paused> {
    let PauseRequest { scope, reason, length, wait_until } = request;
    ensure!(
        reason.as_ref().is_none_or(|reason| reason.chars().count() <= MAX_REASON_CHARS),
        "a pause's reason has at most {MAX_REASON_CHARS} characters"
    );
    ensure!(
        length.is_none_or(|length| (Duration::from_secs(1)..=LONGEST_PAUSE).contains(&length)),
        "a pause with an end lasts from a second to a year"
    );
    let records = FleetRecords::required(config)?;
    let broker = Broker::connect(config).await?;
    if let (Scope::Queues(queues), Some(counter)) = (scope, broker.counter())
        && let Some(queue) = missing(counter, queues).await
    {
        bail!("queue {queue} does not exist, so nothing was paused");
    }
    let pauses = records.pause(actor.as_str(), scope, reason.as_deref(), *length).await?;
    let watching = obedience::watch(&records, broker, scope, *wait_until, on_wait);
    let obedience = watching.await.context("the pause was stored, but not seen to be obeyed")?;
    Ok(Paused { pauses, obedience })
}

#[derive(Serialize)]
pub struct Resumed {
    /// The queues that were paused, with `*` for all.
    pub resumed: Vec<String>,
    /// After a pause of all is lifted, the queues that have a pause of their own.
    pub still_paused: Vec<String>,
}

pub async fn resume(config: &Config, actor: &Actor, resume: &Resume) -> Result<Resumed> {
    let records = FleetRecords::required(config)?;
    if let Resume::Only(Scope::Queues(queues)) = resume {
        // A queue that was deleted during its pause can still be resumed.
        let names: Vec<_> = queues.iter().map(QueueName::as_str).collect();
        let pauses = records.snapshot(&names).await?.pauses;
        let has_no_pause = |queue: &&QueueName| pauses.iter().all(|it| it.queue != queue.as_str());
        let unpaused: Vec<_> = queues.iter().filter(has_no_pause).cloned().collect();
        let asking = async { missing(&Counter::connect(config).await.ok()?, &unpaused).await };
        if !unpaused.is_empty()
            && let Ok(Some(queue)) = timeout(OPTIONAL_TIMEOUT, asking).await
        {
            bail!("queue {queue} does not exist, so nothing was resumed");
        }
    }
    let resumed = records.resume(actor.as_str(), resume).await?;
    let remaining = match resume {
        Resume::Only(Scope::All) => records.snapshot(&[]).await?.pauses,
        _ => Vec::new(),
    };
    Ok(Resumed { resumed, still_paused: remaining.into_iter().map(|pause| pause.queue).collect() })
}

/// A queue that the broker says it lacks. A mistyped name would otherwise seem to have worked.
async fn missing<'a>(counter: &Counter, queues: &'a [QueueName]) -> Option<&'a QueueName> {
    for queue in queues {
        if matches!(counter.depth(queue.as_str()).await, Ok(Depth::Missing)) {
            return Some(queue);
        }
    }
    None
}

/// The id of the pause that binds `queue`, or with none of the pause of all.
pub async fn in_force(config: &Config, queue: Option<&str>) -> Result<Option<i64>> {
    let fleet = FleetRecords::required(config)?.snapshot(queue.as_slice()).await?;
    let of_all = || fleet.pauses.iter().find(|it| it.is_for_all());
    Ok(queue.map_or_else(of_all, |queue| fleet.pause(queue)).map(|it| it.id))
}
