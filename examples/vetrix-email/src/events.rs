//! Writes the SDK's events as log lines. Operators search for these, so their text is fixed.

use federation_sdk::{Event, JobInfo, Outcome, Reason};
use tracing::{error, info, warn};

fn id_of(job: &JobInfo) -> String {
    job.id().map(|id| id.to_string()).unwrap_or_default()
}

pub fn log(queue: &str, sdk_event: &Event) {
    // In these lines the queue's name is in the field `event`.
    let event = queue;
    match sdk_event {
        Event::ConnectionLost { host, error, .. } => {
            warn!(host, error, "events: amqp connection closed, reconnecting")
        }
        Event::ReconnectFailed { host, error, wait, .. } => {
            warn!(host, error, next_backoff = ?wait, "events: amqp reconnect attempt failed");
        }
        Event::Reconnected { host, .. } => info!(host, "events: amqp connection re-established"),
        Event::CancelFailed { error, .. } => {
            warn!(event, error, "events: failed to cancel consumer on pause")
        }
        Event::JobFinished {
            job,
            outcome: Outcome::Retry { error, .. } | Outcome::Unavailable { error, .. },
            ..
        } => {
            warn!(event, id = id_of(job), error, "events: handler returned error, requeueing");
        }
        Event::JobFinished { job, outcome: Outcome::Dead { reason, error, .. }, .. } => {
            let id = id_of(job);
            match reason {
                Reason::Panicked => {
                    error!(event, id, panic = error, "events: handler panicked, parking message")
                }
                Reason::Undecodable => warn!(
                    message_id = id,
                    err = error,
                    "vetrix: email consumer parking undecodable message"
                ),
                _ => {}
            }
            warn!(event, id, reason = reason.name(), "events: parked poison message");
        }
        Event::SettleFailed { job, outcome: Outcome::Dead { reason, .. }, error, .. } => error!(
            event,
            id = id_of(job),
            reason = reason.name(),
            error,
            "events: failed to park poison message; leaving un-acked for redelivery"
        ),
        Event::JobFinished { .. } => {}
        other => other.log(),
    }
}
