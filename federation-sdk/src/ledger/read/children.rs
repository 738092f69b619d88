//! Reads what a last step has waited for.

use federation_core::{Envelope, JobId, JobState, internal::uuid_of};
use uuid::Uuid;

use crate::{
    error::Error,
    handler::{Child, Members},
    ledger::state::BatchId,
    postgres::{Database, Statements, column, row},
};

/// Bounds the children that are in memory at once.
const PAGE_BYTES: i64 = 16 * 1024 * 1024;

pub(in crate::ledger) async fn ids(
    database: &Database,
    batch: BatchId,
    last_step: Uuid,
    members: Members,
) -> Result<Vec<JobId>, Error> {
    let ids = match members {
        Members::Children => sql!("child_ids"),
        Members::Failures => sql!("failed_member_ids"),
    };
    database.value(ids.bind(batch.0).bind(last_step)).await
}

row! {
    struct StoredChild {
        body: Envelope,
        state: JobState,
        result: Option<String>,
        error: Option<String>,
    }
}

pub(in crate::ledger) async fn read(
    database: &Database,
    batch: BatchId,
    ids: &[JobId],
) -> Result<Vec<Child>, Error> {
    let ids = column(ids, |id| uuid_of(*id));
    let rows = database.all(sql!("children").bind(batch.0).bind(ids).bind(PAGE_BYTES)).await?;
    let child =
        |StoredChild { body, state, result, error }| Child { envelope: body, state, result, error };
    Ok(rows.into_iter().map(child).collect())
}
