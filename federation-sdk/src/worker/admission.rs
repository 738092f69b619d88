//! Asks the ledger whether a delivery may run, and turns a no into a settlement.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use chrono::{TimeDelta, Utc};
use federation_core::{
    Envelope, JobError, Outcome, Reason,
    internal::{dead, judge},
};

use super::settlement::Settlement;
use crate::{
    amqp::DeliveryState,
    ledger::{Claim, JobStore, RunStore, Ticket},
    observe::JobInfo,
};

/// A ticket that goes round gets a new TTL each time, so this ends it.
const LONGEST_REFUSAL: TimeDelta = TimeDelta::days(7);

pub(super) enum Admission {
    /// A job outside the ledger.
    Plain,
    /// The run has the job's row, as this attempt.
    Claimed(Arc<dyn RunStore>, u32),
    /// The delivery is settled without a run.
    Refused(Box<Settlement>),
    /// The database is down, which is an outage like any other.
    Unavailable(Outcome),
}

pub(super) async fn admit(
    store: Option<&dyn JobStore>,
    envelope: &Envelope,
    job: &JobInfo,
    state: &DeliveryState,
) -> Admission {
    let claim = match (Ticket::of(envelope, state), store) {
        (Some(ticket), Some(store)) => store.claim(ticket, &job.queue).await,
        (Some(ticket), None) if ticket.needs_ledger() => Ok(Claim::Foreign),
        _ => return Admission::Plain,
    };
    let (job, state) = (job.clone(), state.clone());
    let orphaned = |job, state, cause| {
        Settlement::new(job, dead(Reason::Orphaned, cause), state, Duration::ZERO)
    };
    Admission::Refused(Box::new(match claim {
        Ok(Claim::Granted(run, attempt)) => return Admission::Claimed(run, attempt),
        Ok(Claim::Plain) => return Admission::Plain,
        Ok(Claim::Busy(wait)) => Settlement::requeue(job, state, wait),
        Ok(Claim::Orphaned(cause)) => orphaned(job, state, cause),
        Ok(Claim::Void) => {
            tracing::info!(
                "acking without a run: the ledger has it as ended, or sends it again later"
            );
            Settlement::discard(job)
        }
        Ok(Claim::Foreign)
            if state.stamp.is_some_and(|it| Utc::now() - it.sent_at > LONGEST_REFUSAL) =>
        {
            orphaned(job, state, "for 7 days it reached only workers that lack its database")
        }
        Ok(Claim::Foreign) => {
            warn_of_wrong_database(envelope, store.is_some());
            Settlement::requeue(job, DeliveryState { is_refused: true, ..state }, Duration::ZERO)
        }
        Err(error) => {
            let outage = judge(Err(JobError::unavailable(error)), job.attempt, &<_>::default());
            return Admission::Unavailable(outage);
        }
    }))
}

fn warn_of_wrong_database(envelope: &Envelope, has_database: bool) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        let (has, remedy) = match (has_database, cfg!(feature = "postgres")) {
            (true, _) => ("another", "check FEDERATION_DATABASE_URL"),
            (_, true) => ("no", "set FEDERATION_DATABASE_URL"),
            _ => ("no", "build it with the SDK's feature `postgres`, and set FEDERATION_DATABASE_URL"),
        };
        tracing::warn!(
            batch = envelope.batch(),
            "this worker has {has} database, so it leaves the ledger's jobs to other workers: {remedy}"
        );
    });
}
