//! A job's descendants, and what its joins wait for. Counts are exact, and lists are
//! short however large the tree is.
#![allow(missing_docs)]

use federation_core::{
    JobId, JobState,
    internal::{id_from_uuid, state_named, uuid_of},
};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    config::Config,
    error::Error,
    ledger::state::BatchId,
    postgres::{Database, Statements, row},
};

/// How many children each job lists, by its depth. That makes at most 10 + 30 + 60 jobs.
const LISTED_BY_DEPTH: [i64; 4] = [10, 3, 2, 0];
const LISTED_JOINS: i64 = 10;
const LISTED_BLOCKERS: i64 = 10;

/// The jobs that one job published.
#[derive(Debug, Default, Serialize)]
pub struct Children {
    pub total: u64,
    pub pending: u64,
    pub running: u64,
    pub done: u64,
    pub dead: u64,
    pub cancelled: u64,
    /// Last steps come first, then the dead, the running and the pending.
    pub listed: Vec<Descendant>,
}

#[derive(Debug, Serialize)]
pub struct Descendant {
    pub id: JobId,
    pub queue: String,
    pub state: JobState,
    pub error: Option<String>,
    pub is_last_step: bool,
    pub children: Children,
}

/// A join whose last step still waits. Its counts include the joins that are nested in it.
#[derive(Debug, Serialize)]
pub struct Join {
    pub last_step: JobId,
    pub queue: String,
    /// The jobs that have not ended, apart from other last steps that wait.
    pub pending: u64,
    /// The dead jobs that block it until they are replayed.
    pub dead: u64,
    /// The first of those.
    pub blocked_by: Vec<Blocker>,
}

#[derive(Debug, Serialize)]
pub struct Blocker {
    pub id: JobId,
    pub queue: String,
    pub error: Option<String>,
}

row! {
    struct Counted {
        state: String,
        jobs: i64,
    }
}

row! {
    struct Listed {
        id: Uuid,
        queue: String,
        state: String,
        error: Option<String>,
        is_last_step: bool,
    }
}

pub(super) async fn children(
    snapshot: &impl Statements,
    batch: BatchId,
    parent: JobId,
) -> Result<Children, Error> {
    children_at(snapshot, batch, uuid_of(parent), &LISTED_BY_DEPTH).await
}

async fn children_at(
    snapshot: &impl Statements,
    batch: BatchId,
    parent: Uuid,
    limits: &[i64],
) -> Result<Children, Error> {
    let mut children = Children::default();
    for Counted { state, jobs: count } in
        snapshot.all(sql!("count_children").bind(batch.0).bind(parent)).await?
    {
        children.total += count.unsigned_abs();
        *match state_named(&state) {
            JobState::Running => &mut children.running,
            JobState::Done | JobState::Sent => &mut children.done,
            JobState::Dead => &mut children.dead,
            JobState::Cancelled => &mut children.cancelled,
            _ => &mut children.pending,
        } += count.unsigned_abs();
    }
    let ([limit @ (1..), deeper @ ..], 1..) = (limits, children.total) else { return Ok(children) };
    let listed = sql!("list_children").bind(batch.0).bind(parent).bind(limit);
    for Listed { id, queue, state, error, is_last_step } in snapshot.all(listed).await? {
        children.listed.push(Descendant {
            id: id_from_uuid(id),
            queue,
            state: state_named(&state),
            error,
            is_last_step,
            children: Box::pin(children_at(snapshot, batch, id, deeper)).await?,
        });
    }
    Ok(children)
}

/// How many jobs a cancel of this one would stop now, itself and its descendants included.
pub async fn cancellable_jobs(
    config: &Config,
    id: JobId,
    batch: Option<&str>,
) -> Result<u64, Error> {
    let count: i64 = Database::required(config)?
        .value(sql!("count_cancellable").bind(uuid_of(id)).bind(batch))
        .await?;
    Ok(count.unsigned_abs())
}

row! {
    struct Waiting {
        id: Uuid,
        queue: String,
        pending: i64,
        dead: i64,
        blockers: Vec<Uuid>,
    }
}

row! {
    struct Dead {
        id: Uuid,
        queue: String,
        error: Option<String>,
    }
}

pub(super) async fn waiting_joins(
    snapshot: &impl Statements,
    batch: BatchId,
    job: JobId,
) -> Result<Vec<Join>, Error> {
    let steps = sql!("waiting_joins").bind(batch.0).bind(uuid_of(job)).bind(LISTED_JOINS);
    let mut joins = Vec::new();
    for Waiting { id: step, queue, pending, dead, blockers } in
        snapshot.all(steps.bind(LISTED_BLOCKERS)).await?
    {
        let blockers = snapshot.all(sql!("blockers").bind(batch.0).bind(blockers)).await?;
        let blocker = |Dead { id, queue, error }| Blocker { id: id_from_uuid(id), queue, error };
        joins.push(Join {
            last_step: id_from_uuid(step),
            queue,
            pending: pending.unsigned_abs(),
            dead: dead.unsigned_abs(),
            blocked_by: blockers.into_iter().map(blocker).collect(),
        });
    }
    Ok(joins)
}
