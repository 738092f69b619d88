//! Sends again the tickets that the broker has lost.
//!
//! A queue cannot be searched, but it keeps its order. So a ticket has left it once the queue is
//! empty, or once a ticket that was sent later has come out. If no worker has claimed it one
//! interval after that, it is lost. Where no later ticket would be sent, a probe stands in for one.

use std::{collections::HashMap, time::Duration};

use chrono::{DateTime, TimeDelta, Utc};
use federation_core::{
    Priority, QueueName, Reason,
    internal::{Draft, TRACKED_BATCH, bounded, fresh_id, group_id},
};
use parking_lot::Mutex;
use uuid::Uuid;

use super::{Feeder, outbound::stamp};
use crate::{
    amqp::{DeliveryState, Depth, Properties, Route},
    config::Config,
    error::Error,
    fleet::ProcessReport,
    ledger::{WorkedQueue, state::Transition},
    postgres::{Statements, ascii_only, row},
    publish::{Message, Origin, PublishError},
};

const MAX_LOSSES: u32 = 3;
/// How long a ticket may go round among workers that cannot run it, before it is sent again.
const REFUSAL_PATIENCE: TimeDelta = TimeDelta::minutes(5);

/// For normal and for urgent jobs, the time before which all tickets have left the queue.
type Passed = [Option<DateTime<Utc>>; 2];

fn later(one: Passed, other: Passed) -> Passed {
    [one[0].max(other[0]), one[1].max(other[1])]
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
        let passed = &mut seen.passed[usize::from(ticket.priority == Priority::High)];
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
    /// The time that Postgres needed to count the tickets.
    pub took: Duration,
}

row! {
    struct TicketsOut {
        now: DateTime<Utc>,
        tickets: u32,
        is_probe_due: bool,
        has_urgent: bool,
        most_losses: u32,
        ledger: Uuid,
        took: Duration,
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
    let took = out.took;
    if out.tickets == 0 {
        return Ok(Look { took, ..<_>::default() });
    }
    let Depth::Counted { ready, consumers } = feeder.publishing.depth(name).await? else {
        return Ok(Look::default());
    };
    // A ticket that another worker gives back is not lost, and only a slot that is free can tell.
    let has_idle_slot = consumers == 0 || (queue.has_idle_slot)();
    let is_watching = last.had_idle_slot && has_idle_slot || seen.passed != [None; 2];
    // A broker that has just started can count too few, so the queue must be empty at both looks.
    let passed = later(last.passed, [last.empty_at.filter(|_| ready == 0); 2]);
    if is_watching && passed != [None; 2] {
        let mut error =
            format!("it left its queue {MAX_LOSSES} times and reached no worker of this ledger");
        if out.most_losses + 1 >= MAX_LOSSES {
            error = ascii_only(&bounded(&format!(
                "{error}: {}",
                suspects(config, feeder, name, consumers).await?
            )));
        }
        let patience = if seen.has_refusal { REFUSAL_PATIENCE } else { TimeDelta::zero() };
        let [normal, urgent] = passed.map(|at| at.map(|at| at - patience));
        let resend = Transition::Resend.statement().bind(name.as_str()).bind(normal).bind(urgent);
        let resend = resend.bind(None::<i64>).bind((!seen.has_refusal).then_some(error));
        let resend =
            resend.bind(group_id(name.as_str(), Reason::Lost, "")).bind(i64::from(MAX_LOSSES));
        if let tickets @ 1.. = database.value::<u64>(resend).await? {
            tracing::warn!(queue = %name, tickets, "sending again jobs that reached no worker");
            feeder.wake(name);
        }
    }
    // A queue that has just as many messages as there are tickets has lost none.
    if out.is_probe_due && consumers > 0 && ready > 0 && ready != out.tickets {
        probe(feeder, name, &out).await?;
    }
    let passed = if is_watching { seen.passed } else { last.passed };
    Ok(Look {
        passed,
        empty_at: (ready == 0).then_some(out.now),
        had_idle_slot: has_idle_slot,
        took,
    })
}

/// Names the consumers of `queue` that do not report to this database, as far as the broker says.
#[cfg_attr(not(feature = "management"), allow(unused_variables))]
async fn suspects(
    config: &Config,
    feeder: &Feeder,
    queue: &QueueName,
    consumers: u32,
) -> Result<String, Error> {
    let reports =
        feeder.database.values::<String>(sql!("reporting_processes").bind(queue.as_str()));
    let reports: Vec<ProcessReport> =
        reports.await?.iter().flat_map(|it| serde_json::from_str(it)).collect();
    #[cfg(feature = "management")]
    if let Ok(clients) = crate::management::Client::consuming(config, queue).await {
        let strangers =
            clients.iter().filter(|client| !reports.iter().any(|it| client.is_of(&it.process)));
        let names: Vec<_> = strangers.map(|client| client.name.as_str()).take(10).collect();
        if !names.is_empty() {
            return Ok(format!("these consumers do not report: {}", names.join(", ")));
        }
    }
    let slots = reports.iter().flat_map(|it| &it.queues).filter(|it| it.queue == queue.as_str());
    Ok(match (consumers as usize).saturating_sub(slots.map(|it| it.slots).sum()) {
        0 => "the queue was purged, or the job expired in it".into(),
        strangers => format!("`fedctl workers` names {strangers} consumers that do not report"),
    })
}

/// Sends a ticket for no job. When it comes out of the queue, all earlier tickets have too.
async fn probe(feeder: &Feeder, queue: &QueueName, out: &TicketsOut) -> Result<(), Error> {
    feeder.database.execute(sql!("note_probe").bind(queue.as_str())).await?;
    let id = fresh_id();
    let draft =
        Draft { id, queue, source: Some("probe"), parent_id: None, batch: Some(TRACKED_BATCH) };
    let body = draft.encode(&()).map_err(|error| Error::invalid(error.to_string()))?;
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
