//! The job that waits for a whole batch.

use federation_core::{
    Envelope,
    internal::{fresh_id, uuid_of},
};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::insert::{NewJobs, Parent, Role};
use crate::{
    error::Error,
    handler::JoinRule,
    ledger::state::{BatchId, State, Transition},
    postgres::{Statements, Transaction, row},
    publish::{Lineage, Outgoing, PublishError, PublishOptions},
};

row! {
    struct Current {
        id: Uuid,
        state: State,
        queue: String,
        body: Vec<u8>,
        has_changes: bool,
    }
}

/// Gives a batch the last step `given`, or keeps the one that it has. One that started before the
/// batch last changed gets a successor. Returns the id of the one that waits.
pub(in crate::ledger) async fn arrange(
    transaction: &Transaction,
    batch: BatchId,
    name: &str,
    given: Option<Outgoing>,
) -> Result<Option<Uuid>, Error> {
    let is_open = transaction.values::<bool>(sql!("lock_batch").bind(batch.0)).await? == [true];
    let current = transaction.optional::<Current>(Transition::ReopenJoin.statement().bind(batch.0));
    let current = current.await?;
    // A dead one is not replayed beside its successor.
    if let Some(Current { id, state: State::Dead, has_changes: true, .. }) = current {
        transaction.execute(Transition::Withdraw.statement().bind(batch.0).bind([id])).await?;
    }
    let job = match (current, given) {
        (Some(Current { queue, .. }), Some(given)) if queue != given.queue.as_str() => {
            return Err(Error::conflict(format!(
                "batch {name:?} already has a last step, on queue {queue}"
            )));
        }
        (Some(Current { id, state: State::Waiting, .. }), _) => return Ok(Some(id)),
        (Some(Current { has_changes: false, .. }), _) | (None, None) => return Ok(None),
        _ if !is_open => return Ok(None),
        (_, Some(given)) => given,
        (Some(current), None) => successor(&current, name)?,
    };
    let id = uuid_of(job.id);
    let role = Role::LastStep(JoinRule::AllDone);
    NewJobs::of(job).insert(transaction, Parent::Batch(batch), role).await?;
    transaction.execute(sql!("set_last_step").bind(batch.0).bind(id)).await.map(|()| Some(id))
}

fn successor(current: &Current, batch: &str) -> Result<Outgoing, Error> {
    let payload: Box<RawValue> = Envelope::decode(&current.body)
        .and_then(|envelope| envelope.payload())
        .map_err(|error| Error::invalid(format!("the batch's last step is damaged: {error}")))?;
    let lineage = Lineage { parent_id: None, batch: Some(batch) };
    Outgoing::with_id(fresh_id(), lineage, &current.queue, &payload, &PublishOptions::new())
        .map_err(PublishError::into_error)
}
