//! The job that waits for a whole batch.

use federation_core::{
    Envelope,
    internal::{fresh_id, uuid_of},
};
use serde_json::value::RawValue;
use sqlx::query;
use uuid::Uuid;

use super::{
    BatchId,
    insert::{NewJobs, Placement},
};
use crate::{
    error::Error,
    handler::JoinRule,
    postgres::{Statements, Transaction},
    publish::{Lineage, Outgoing, PublishError, PublishOptions},
};

/// Gives a batch the last step `given`, or keeps the one that it has. One that no longer
/// waits has not seen what this submit changes, so it gets a successor. Returns the id
/// of the one that waits.
pub(super) async fn arrange(
    transaction: &Transaction,
    (batch, name): (BatchId, &str),
    given: Option<Outgoing>,
    has_changes: bool,
) -> Result<Option<Uuid>, Error> {
    // The new epoch voids a decision that another process is making without these changes.
    let current = query(
        "UPDATE federation.jobs j SET epoch = epoch + (state = 'waiting')::int
         WHERE batch = $1 AND id = (SELECT last_step FROM federation.batches WHERE id = $1)
         RETURNING id, state = 'waiting', queue, (SELECT body FROM federation.job_bodies WHERE batch = $1 AND id = j.id)",
    );
    let current: Option<(Uuid, bool, String, Vec<u8>)> =
        transaction.optional(current.bind(batch.0)).await?;
    let job = match (current, given) {
        (Some((.., queue, _)), Some(given)) if queue != given.queue.as_str() => {
            return Err(Error::config(format!(
                "batch {name:?} already has a last step, on queue {queue}"
            )));
        }
        (Some((id, true, ..)), _) => return Ok(Some(id)),
        (Some(_), _) if !has_changes => return Ok(None),
        (_, Some(given)) => given,
        (Some((.., queue, body)), None) => successor(&body, name, &queue)?,
        (None, None) => return Ok(None),
    };
    let id = uuid_of(job.id);
    let placement = Placement { rule: Some(JoinRule::AllDone), ..Placement::record(batch) };
    NewJobs::of(job).insert(transaction, &placement).await?;
    let note = query("UPDATE federation.batches SET last_step = $2 WHERE id = $1");
    transaction.execute(note.bind(batch.0).bind(id)).await.map(|()| Some(id))
}

fn successor(body: &[u8], batch: &str, queue: &str) -> Result<Outgoing, Error> {
    let payload: Box<RawValue> = Envelope::decode(body)
        .and_then(|envelope| envelope.payload())
        .map_err(|error| Error::config(format!("the batch's last step is damaged: {error}")))?;
    let lineage = Lineage { parent_id: None, batch: Some(batch) };
    Outgoing::with_id(fresh_id(), lineage, queue, &payload, &PublishOptions::new())
        .map_err(PublishError::into_error)
}
