//! Asks the ledger whether a delivery may run, and turns a no into a settlement.

use std::time::Duration;

use federation_core::{Envelope, JobError, Outcome, internal::judge};

use super::settlement::Settlement;
use crate::{
    amqp::DeliveryState,
    ledger::{BatchMessage, Claim, JobStore, Lease, Renewal},
    observe::JobInfo,
};

/// How long a message waits while another run holds its job's lease.
const LEASED_WAIT: Duration = Duration::from_secs(5);

pub(super) enum Admission {
    /// A job outside the ledger.
    Plain,
    Claimed(Box<Lease>, Renewal),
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
    let Some(message) = BatchMessage::of(envelope, state) else { return Admission::Plain };
    let Some(store) = store else {
        warn_of_no_database(envelope);
        return Admission::Plain;
    };
    match store.claim(&message, &job.queue, state).await {
        Ok(Claim::Granted(lease)) => {
            let renewal = store.renew(&lease);
            Admission::Claimed(lease, renewal)
        }
        Ok(Claim::Outside) => Admission::Plain,
        Ok(Claim::Leased) => {
            Admission::Refused(Settlement::requeue(job.clone(), state.clone(), LEASED_WAIT).into())
        }
        Ok(Claim::Superseded(place)) => {
            tracing::info!(
                "acking without a run: the ledger has it as done or cancelled, or sends it later"
            );
            Admission::Refused(Settlement::discard(job.clone(), place).into())
        }
        Err(error) => Admission::Unavailable(judge(
            Err(JobError::unavailable(error)),
            job.attempt,
            &<_>::default(),
        )),
    }
}

fn warn_of_no_database(envelope: &Envelope) {
    static WARNED: std::sync::Once = std::sync::Once::new();
    WARNED.call_once(|| {
        let remedy = match cfg!(feature = "postgres") {
            true => "set FEDERATION_DATABASE_URL",
            false => "build it with the SDK's feature `postgres`, and set FEDERATION_DATABASE_URL",
        };
        tracing::warn!(
            batch = envelope.batch(),
            "this worker has no database, so the ledger will not learn of its jobs, and a batch will send no more: {remedy}"
        );
    });
}
