//! What a worker tells its observers, and the log line for each event.

use std::{collections::BTreeMap, time::Duration};

use federation_core::{JobId, Outcome, QueueName};
use tracing::{debug, error, info, warn};

/// Which job an [`Event`] is about.
#[derive(Debug, Clone)]
pub struct JobInfo {
    pub(crate) id: Option<JobId>,
    pub(crate) queue: QueueName,
    pub(crate) attempt: u32,
}

impl JobInfo {
    /// The job's id, or `None` if the body is not an envelope.
    pub fn id(&self) -> Option<JobId> {
        self.id
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &QueueName {
        &self.queue
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

/// How a step ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepOutcome {
    /// Its call gave a value.
    Called,
    /// A stored or cached value spared the call.
    Reused,
    /// Its call gave no value.
    Failed,
    /// The service refused its call, which will be made again.
    Throttled,
}

impl StepOutcome {
    /// The name used in spans and metrics: `called`, `reused`, `failed` or `throttled`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Called => "called",
            Self::Reused => "reused",
            Self::Failed => "failed",
            Self::Throttled => "throttled",
        }
    }
}

/// Something that happened in a worker. See
/// [`Worker::with_observer`](crate::Worker::with_observer).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// The first connection is open and the queue exists. A group has this and the
    /// next three events once for each of its queues.
    #[non_exhaustive]
    Connected {
        /// The broker's host and port.
        host: String,
        /// The queue that the worker consumes.
        queue: QueueName,
    },
    /// The connection or the queue's last channel is gone, and the worker will reconnect.
    #[non_exhaustive]
    ConnectionLost {
        /// The broker's host and port.
        host: String,
        /// The queue that the worker consumes.
        queue: QueueName,
        /// What ended it.
        error: String,
    },
    /// One try at reconnecting failed.
    #[non_exhaustive]
    ReconnectFailed {
        /// The host and port of the connection that was lost.
        host: String,
        /// The queue that the worker consumes.
        queue: QueueName,
        /// Why it failed.
        error: String,
        /// The time until the next try.
        wait: Duration,
    },
    /// The worker is connected again.
    #[non_exhaustive]
    Reconnected {
        /// The broker's host and port.
        host: String,
        /// The queue that the worker consumes.
        queue: QueueName,
    },
    /// One slot has lost its channel, and will open another. The other slots go on.
    #[non_exhaustive]
    ChannelLost {
        /// The slot's queue.
        queue: QueueName,
        /// What ended it.
        error: String,
    },
    /// The worker has stopped taking jobs, as its handle asked.
    Paused,
    /// The handle's pause is over.
    Resumed,
    /// An operator has paused the queue for the whole fleet. The jobs in hand finish.
    #[non_exhaustive]
    FleetPaused {
        /// The queue that is paused.
        queue: QueueName,
        /// Who paused it.
        by: String,
        /// Why.
        reason: Option<String>,
    },
    /// The fleet's pause of the queue is over.
    #[non_exhaustive]
    FleetResumed {
        /// The queue that was paused.
        queue: QueueName,
    },
    /// The broker did not confirm that it has stopped delivering. The worker
    /// closes the slot's channel instead, which has the same effect.
    #[non_exhaustive]
    CancelFailed {
        /// Why it failed.
        error: String,
    },
    /// A dependency is down, and the worker takes no job from this queue for a while.
    #[non_exhaustive]
    Holding {
        /// The queue that is on hold.
        queue: QueueName,
        /// The least time until it probes with one job. With a database it also waits for its
        /// turn. This is zero if only other workers have met the outage.
        wait: Duration,
    },
    /// The worker takes no new job, and ends after those in hand.
    Stopping,
    /// The handler was called.
    #[non_exhaustive]
    JobStarted {
        /// The job.
        job: JobInfo,
        /// The time since the job was made. It compares the producer's clock with the worker's.
        age: Duration,
    },
    /// A step has its value, or its call has failed. This comes on the handler's own task.
    #[non_exhaustive]
    StepFinished {
        /// The job.
        job: JobInfo,
        /// The step's name.
        step: String,
        /// How it ended.
        outcome: StepOutcome,
        /// How long its call took.
        elapsed: Duration,
        /// What its call cost.
        cost: f64,
        /// What its call used.
        usage: BTreeMap<String, u64>,
    },
    /// A run is over and the broker has its outcome.
    #[non_exhaustive]
    JobFinished {
        /// The job.
        job: JobInfo,
        /// How it ended.
        outcome: Outcome,
        /// How long the handler ran.
        elapsed: Duration,
    },
    /// The outcome did not reach the broker. The job stays unacked, so it is
    /// not lost, and the worker tries again.
    #[non_exhaustive]
    SettleFailed {
        /// The job.
        job: JobInfo,
        /// How its run ended.
        outcome: Outcome,
        /// Why the job could not be settled.
        error: String,
    },
}

impl Event {
    /// Writes the event through `tracing`, as the default observer does. A job's
    /// id, queue and attempt are fields of the span around it.
    pub fn log(&self) {
        match self {
            Self::Connected { host, queue } => info!(host, %queue, "connected"),
            Self::ConnectionLost { host, queue, error } => {
                warn!(host, %queue, error, "connection lost")
            }
            Self::ChannelLost { queue, error } => warn!(%queue, error, "a slot lost its channel"),
            Self::ReconnectFailed { queue, error, wait, .. } => {
                warn!(%queue, error, ?wait, "cannot reconnect")
            }
            Self::Reconnected { host, queue } => info!(host, %queue, "reconnected"),
            Self::Paused => info!("paused"),
            Self::Resumed => info!("resumed"),
            Self::FleetPaused { queue, by, reason } => {
                info!(%queue, by, reason, "paused for the fleet")
            }
            Self::FleetResumed { queue } => info!(%queue, "resumed for the fleet"),
            Self::CancelFailed { error } => warn!(error, "cannot cancel the consumer"),
            Self::Holding { queue, wait } => warn!(%queue, ?wait, "holding until the next probe"),
            Self::Stopping => info!("stopping"),
            Self::JobStarted { .. } => debug!("job started"),
            Self::StepFinished { outcome, elapsed, cost, .. } => {
                debug!(?elapsed, cost, "step {}", outcome.name())
            }
            Self::JobFinished { outcome, elapsed, .. } => match outcome {
                Outcome::Done => info!(?elapsed, "job done"),
                Outcome::Retry { wait, error, .. } => {
                    warn!(error, ?wait, "job failed and will retry")
                }
                Outcome::Snoozed { wait, .. } => info!(?wait, "job snoozed"),
                Outcome::Dead { reason, error, .. } => error!(%reason, error, "job dead-lettered"),
                Outcome::Cancelled => info!(?elapsed, "job cancelled"),
                other => warn!(error = other.error(), "job handed back"),
            },
            Self::SettleFailed { outcome, error, .. } => {
                error!(outcome = outcome.name(), error, "cannot settle the job yet; it is kept");
            }
        }
    }
}
