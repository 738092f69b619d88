//! Sends again the tickets that the broker has lost.
//!
//! A queue cannot be searched, but it keeps its order. So a ticket has left it once the queue is
//! empty, or once a ticket that was sent later has come out. If no worker has claimed it one
//! interval after that, it is lost. Where no later ticket would be sent, a probe stands in for one.

use std::collections::HashMap;

use chrono::{DateTime, TimeDelta, Utc};
use federation_core::{
    Priority, QueueName, Reason,
    internal::{Draft, TRACKED_BATCH, fresh_id, group_id},
};
use parking_lot::Mutex;
use uuid::Uuid;

use super::{Feeder, stamp::stamp};
use crate::{
    amqp::{DeliveryState, Depth, Properties, Route},
    config::Config,
    error::Error,
    fleet::ProcessReport,
    ledger::{WorkedQueue, state::Transition},
    postgres::{Statements, ascii_only, row},
    publish::{Message, Origin, PublishError},
};

const MAX_LOSSES: i16 = 3;
/// How long a ticket may go round among workers that cannot run it, before it is sent again.
const REFUSAL_PATIENCE: TimeDelta = TimeDelta::minutes(5);

/// For each priority, the time before which all tickets have left the queue.
#[derive(Default, Clone, Copy)]
struct Passed {
    normal: Option<DateTime<Utc>>,
    urgent: Option<DateTime<Utc>>,
}

#[derive(Default)]
struct Seen {
    passed: Passed,
    /// Whether a worker without this ledger had given one of them back.
    has_refusal: bool,
}

/// What the tickets that this process got since the last look say of each queue.
#[derive(Default)]
pub(super) struct Sightings(Mutex<HashMap<QueueName, Seen>>);

impl Sightings {
    pub(super) fn note(&self, queue: &QueueName, ticket: &DeliveryState) {
        let Some(stamp) = ticket.stamp else { return };
        let mut all = self.0.lock();
        let seen = all.entry(queue.clone()).or_default();
        let Passed { normal, urgent } = &mut seen.passed;
        let passed = if ticket.priority == Priority::High { urgent } else { normal };
        *passed = (*passed).max(Some(stamp.sent_at));
        seen.has_refusal |= ticket.is_refused;
    }
}

/// What one look at a queue found, for the next to act on.
#[derive(Default)]
pub(super) struct Look {
    passed: Passed,
    empty_at: Option<DateTime<Utc>>,
    had_idle_slot: bool,
}

row! {
    struct TicketsOut {
        now: DateTime<Utc>,
        tickets: i64,
        is_probe_due: bool,
        has_urgent: bool,
        ledger: Uuid,
    }
}

/// Resends what the `last` look showed to have left the queue.
pub(super) async fn look(
    config: &Config,
    feeder: &Feeder,
    sightings: &Sightings,
    queue: &WorkedQueue,
    last: Look,
) -> Result<Look, Error> {
    let (database, name) = (&feeder.database, &queue.name);
    let seen = sightings.0.lock().remove(name).unwrap_or_default();
    let out =
        sql!("tickets_out").bind(name.as_str()).bind(config.rescue_interval.as_secs_f64() / 2.0);
    let out: TicketsOut = database.one(out).await?;
    if out.tickets == 0 {
        return Ok(Look::default());
    }
    let Depth::Counted { ready, consumers } = feeder.publishing.depth(name).await? else {
        return Ok(Look::default());
    };
    // A ticket that another worker gives back is not lost, and only a slot that is free can tell.
    let has_idle_slot = consumers == 0 || (queue.has_idle_slot)();
    let is_watching =
        last.had_idle_slot && has_idle_slot || seen.passed.normal.or(seen.passed.urgent).is_some();
    // A broker that has just started can count too few, so the queue must be empty at both looks.
    let empty_at = last.empty_at.filter(|_| ready == 0);
    let passed = Passed {
        normal: last.passed.normal.max(empty_at),
        urgent: last.passed.urgent.max(empty_at),
    };
    let mut kept = Passed::default();
    if !is_watching {
        kept = last.passed;
    } else if passed.normal.or(passed.urgent).is_some() {
        resend(config, feeder, name, passed, seen.has_refusal, consumers).await?;
    }
    // A queue that has just as many messages as there are tickets has lost none.
    if out.is_probe_due && consumers > 0 && ready > 0 && i64::from(ready) != out.tickets {
        probe(feeder, name, &out).await?;
    }
    let passed = Passed {
        normal: seen.passed.normal.max(kept.normal),
        urgent: seen.passed.urgent.max(kept.urgent),
    };
    Ok(Look { passed, empty_at: (ready == 0).then_some(out.now), had_idle_slot: has_idle_slot })
}

async fn resend(
    config: &Config,
    feeder: &Feeder,
    queue: &QueueName,
    passed: Passed,
    has_refusal: bool,
    consumers: u32,
) -> Result<(), Error> {
    let patience = if has_refusal { REFUSAL_PATIENCE } else { TimeDelta::zero() };
    let resend = |error: Option<String>, max_losses: i16| {
        Transition::Resend
            .statement()
            .bind(queue.as_str())
            .bind(passed.normal.map(|at| at - patience))
            .bind(passed.urgent.map(|at| at - patience))
            .bind(None::<i64>)
            .bind(error)
            .bind(group_id(queue.as_str(), Reason::Lost, ""))
            .bind(max_losses)
    };
    let is_fatal = sql!("has_fatal_loss").bind(queue.as_str()).bind(MAX_LOSSES);
    let error = match has_refusal {
        true => None,
        false if feeder.database.value(is_fatal).await? => {
            Some(ascii_only(&cause_of_losses(config, feeder, queue, consumers).await?))
        }
        false => Some(cause_of_losses_in_general()),
    };
    let tickets: i64 = feeder.database.value(resend(error, MAX_LOSSES)).await?;
    if tickets > 0 {
        tracing::warn!(%queue, tickets, "jobs left the queue and reached no worker of this ledger: sending them again");
        feeder.wake(queue);
        feeder.wake_for_dead(queue);
    }
    Ok(())
}

fn cause_of_losses_in_general() -> String {
    format!("it left its queue {MAX_LOSSES} times and reached no worker of this ledger")
}

/// Names the consumers of `queue` that do not report to this database, as far as the broker says.
#[cfg_attr(not(feature = "management"), allow(unused_variables))]
async fn cause_of_losses(
    config: &Config,
    feeder: &Feeder,
    queue: &QueueName,
    consumers: u32,
) -> Result<String, Error> {
    let reports =
        feeder.database.values::<String>(sql!("reporting_processes").bind(queue.as_str()));
    let reports: Vec<ProcessReport> =
        reports.await?.iter().flat_map(|it| serde_json::from_str(it)).collect();
    let general = cause_of_losses_in_general();
    #[cfg(feature = "management")]
    if let Ok(clients) = crate::management::Client::consuming(config, queue).await {
        let strangers =
            clients.iter().filter(|client| !reports.iter().any(|it| client.is_of(&it.process)));
        let names: Vec<_> = strangers.map(|client| client.name.as_str()).take(10).collect();
        if !names.is_empty() {
            let text = format!("{general}; these consumers do not report: {}", names.join(", "));
            return Ok(federation_core::internal::bounded(&text));
        }
    }
    let slots = reports.iter().flat_map(|it| &it.queues).filter(|it| it.queue == queue.as_str());
    Ok(match (consumers as usize).saturating_sub(slots.map(|it| it.slots).sum()) {
        0 => format!("{general}: the queue was purged, or the job expired in it"),
        strangers => format!(
            "{general}; {strangers} of its consumers do not report, and `fedctl workers` names them"
        ),
    })
}

/// Sends a ticket for no job. When it comes out of the queue, all earlier tickets have too.
async fn probe(feeder: &Feeder, queue: &QueueName, out: &TicketsOut) -> Result<(), Error> {
    feeder.database.execute(sql!("note_probe").bind(queue.as_str())).await?;
    let id = fresh_id();
    let draft =
        Draft { id, queue, source: Some("probe"), parent_id: None, batch: Some(TRACKED_BATCH) };
    let body = draft.encode(&()).map_err(|error| Error::config(error.to_string()))?;
    for priority in [Priority::Normal].into_iter().chain(out.has_urgent.then_some(Priority::High)) {
        let stamp = Some(stamp(out.ledger, out.now, &body));
        let properties =
            Properties::fresh(id, &DeliveryState { stamp, priority, ..<_>::default() });
        let route = Route::Work(queue.clone());
        let message = Message { id, route, body: &body, properties, origin: Origin::Producer };
        feeder.publishing.send(&message).await.map_err(PublishError::into_error)?;
    }
    Ok(())
}
