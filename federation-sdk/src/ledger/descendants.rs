//! Adds what a running job publishes to the ledger: a follow-up, or a join.

use federation_core::internal::uuid_of;
use sqlx::query;
use uuid::Uuid;

use super::{
    BatchId, Lease,
    insert::{Inserted, NewJobs, Placement},
};
use crate::{
    error::{Error, ErrorKind, Refusal},
    handler::{Interruption, NewJoin},
    postgres::{Database, Statements},
    publish::Outgoing,
};

/// Returns false if the ledger does not take the follow-up, so that it must be sent as a plain job.
pub(super) async fn add_follow_up(
    database: &Database,
    lease: &Lease,
    job: &Outgoing,
) -> Result<bool, Error> {
    let (row, placement) = (NewJobs::of(job.clone()), Placement::under(lease));
    let Some(added) = accepted(row.insert(database, &placement).await?, Some(lease))? else {
        return Ok(false);
    };
    if added.is_empty() && placement.batch == BatchId::TRACKED {
        return reuse_id(database, lease, row).await;
    }
    // This is no error, because a parent that runs again may word a follow-up anew.
    if !row.differing(database, placement.batch, &added).await?.is_empty() {
        tracing::warn!(
            follow_up = %job.id,
            "dropping a follow-up: its batch has another payload under the same key"
        );
    }
    Ok(true)
}

/// Outside a batch, a follow-up's key gives it an id and drops nothing. So if the id is that
/// of another parent's job, the follow-up takes over the row once that job is done or cancelled.
async fn reuse_id(database: &Database, lease: &Lease, row: NewJobs) -> Result<bool, Error> {
    let transaction = database.begin().await?;
    let holder = query(
        "SELECT parent IS NOT DISTINCT FROM $2 AND seq > (SELECT seq FROM federation.jobs WHERE batch = 0 AND id = $2),
                state IN ('done', 'cancelled', 'unclaimed'), epoch
         FROM federation.jobs WHERE batch = 0 AND id = $1 FOR UPDATE",
    );
    let holder: Option<(Option<bool>, bool, i32)> =
        transaction.optional(holder.bind(row.ids[0]).bind(uuid_of(lease.job))).await?;
    let epoch = match holder {
        Some((Some(true), ..)) => return transaction.commit().await.map(|()| true),
        Some((_, false, _)) => return transaction.commit().await.map(|()| false),
        Some((_, true, epoch)) => epoch,
        None => 0i32,
    };
    super::prune::delete(&transaction, &row.ids).await?;
    let inserted = row.insert(&transaction, &Placement::under(lease)).await?;
    let is_added = accepted(inserted, Some(lease))?.is_some_and(|ids| !ids.is_empty());
    // A later epoch, so that no message of the earlier job can claim the row.
    let raise = query(
        "UPDATE federation.jobs SET epoch = $2, payload_epoch = $2 WHERE batch = 0 AND id = ANY($1) AND $3",
    );
    transaction.execute(raise.bind(&row.ids).bind(epoch + 1).bind(is_added)).await?;
    transaction.commit().await.map(|()| is_added)
}

/// Records a join in one transaction, unless its last step is there. `lease` is
/// `None` for a plain job, whose join is tracked.
pub(super) async fn add_join(
    database: &Database,
    lease: Option<&Lease>,
    join: &NewJoin,
) -> Result<(), Error> {
    let placement = match lease {
        Some(lease) => Placement::under(lease),
        None => Placement::under_plain_job(join.parent),
    };
    let is_large = join.children.len() > NewJobs::MAX_ROWS;
    let turn = if is_large { Some(database.long_transaction_turn().await?) } else { None };
    let transaction = database.begin().await?;
    let insert = async |rows: NewJobs, placement| {
        accepted(rows.insert(&transaction, &placement).await?, lease)?.ok_or_else(|| {
            let text = "this job's batch has been forgotten, so it can make no join";
            Error::new(ErrorKind::NotFound, text).refused(Refusal::Permanent)
        })
    };
    let last_step = Placement { rule: Some(join.rule), ..placement };
    if insert(NewJobs::of(join.last_step.clone()), last_step).await?.is_empty() {
        transaction.commit().await?;
        drop(turn);
        return expect_unchanged(database, placement.batch, join).await;
    }
    let children = Placement { join: Some(uuid_of(join.last_step.id)), ..placement };
    let mut rows = NewJobs::default();
    for child in &join.children {
        if rows.is_full() {
            insert(std::mem::take(&mut rows), children).await?;
        }
        rows.push(child.clone());
    }
    insert(rows, children).await?;
    if is_large {
        NewJobs::refresh_statistics(&transaction).await?;
    }
    transaction.commit().await
}

/// A join that was made before its parent's edit stands too. So the edit must not change it,
/// or the parent would be done although the jobs that it now asks for never ran.
async fn expect_unchanged(
    database: &Database,
    batch: BatchId,
    join: &NewJoin,
) -> Result<(), Error> {
    let stored = query(
        "SELECT ARRAY(SELECT id FROM federation.jobs WHERE batch = $1 AND parent = $2 AND join_id = $3 ORDER BY seq)
         FROM federation.job_bodies step WHERE batch = $1 AND id = $3 AND EXISTS (
             SELECT FROM federation.events WHERE batch = $1 AND id = $2 AND what = 'edited' AND at > step.created_at
         )",
    );
    let stored = stored.bind(batch.0).bind(uuid_of(join.parent)).bind(uuid_of(join.last_step.id));
    let Some((stored,)) = database.optional::<(Vec<Uuid>,)>(stored).await? else { return Ok(()) };
    let mut is_same = join.children.iter().map(|child| uuid_of(child.id)).eq(stored);
    let mut rows = NewJobs::of(join.last_step.clone());
    for child in &join.children {
        if rows.is_full() {
            is_same = is_same && rows.differing(database, batch, &[]).await?.is_empty();
            rows = NewJobs::default();
        }
        rows.push(child.clone());
    }
    is_same = is_same && rows.differing(database, batch, &[]).await?.is_empty();
    let text = "this job made its join before it was edited, and now asks for other jobs: \
                undo the edit, or cancel the job and submit it under another key";
    is_same.then_some(()).ok_or_else(|| Error::config(text).refused(Refusal::Permanent))
}

/// The ids that were new, or `None` if the batch is gone. A run that may add nothing is told to end.
fn accepted(inserted: Inserted, lease: Option<&Lease>) -> Result<Option<Vec<Uuid>>, Error> {
    let cause = match inserted {
        Inserted::Added(ids) => return Ok(Some(ids)),
        Inserted::Forgotten => return Ok(None),
        Inserted::Cancelled => Interruption::Cancelled,
        Inserted::LeaseLost => Interruption::LeaseLost,
    };
    lease.iter().for_each(|lease| lease.report.interrupt(cause));
    let text = "the job was cancelled, or given to another worker";
    Err(Error::new(ErrorKind::Database, text).refused(Refusal::Permanent))
}
