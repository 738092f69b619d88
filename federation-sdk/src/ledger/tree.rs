//! A job's descendants, and what its joins wait for. Counts are exact, and lists are
//! short however large the tree is.
#![allow(missing_docs)]

use federation_core::{
    JobId, JobState,
    internal::{id_from_uuid, state_named, uuid_of},
};
use serde::Serialize;
use sqlx::query;
use uuid::Uuid;

use super::BatchId;
use crate::{
    config::Config,
    error::Error,
    postgres::{Database, Statements},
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

/// Starts a statement with the children of job `$2`, in the states that `job_status` gives them.
/// A key can give an ancestor's id to a later job, so a child must be newer than its parent.
macro_rules! with_children {
    ($select:literal) => {
        query(concat!(
            "WITH children AS (
                 SELECT j.id, seq, queue, error, join_rule IS NOT NULL AS is_last_step,
                        CASE WHEN state IN ('done', 'dead', 'cancelled') THEN state
                             WHEN lease_until > now() THEN 'running'
                             WHEN j.cancelled_at IS NOT NULL OR b.cancelled_at IS NOT NULL THEN 'cancelled'
                             ELSE 'pending' END AS state
                 FROM federation.jobs j, federation.batches b WHERE batch = $1 AND parent = $2 AND b.id = $1
                   AND seq > (SELECT seq FROM federation.jobs WHERE batch = $1 AND id = $2)
             ) ",
            $select
        ))
    };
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
    let counts = with_children!("SELECT state, count(*) FROM children GROUP BY state");
    for (state, count) in snapshot.all::<(String, i64)>(counts.bind(batch.0).bind(parent)).await? {
        children.total += count.unsigned_abs();
        *match state_named(&state) {
            JobState::Running => &mut children.running,
            JobState::Done => &mut children.done,
            JobState::Dead => &mut children.dead,
            JobState::Cancelled => &mut children.cancelled,
            _ => &mut children.pending,
        } += count.unsigned_abs();
    }
    let ([limit @ (1..), deeper @ ..], 1..) = (limits, children.total) else { return Ok(children) };
    let listed = with_children!(
        "SELECT id, queue, state, error, is_last_step FROM children
         ORDER BY NOT is_last_step, array_position('{dead,running,pending}', state), seq LIMIT $3"
    );
    let listed: Vec<(Uuid, _, String, _, _)> =
        snapshot.all(listed.bind(batch.0).bind(parent).bind(limit)).await?;
    for (id, queue, state, error, is_last_step) in listed {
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

const OPEN_JOBS: &str = "
    WITH RECURSIVE tree AS (
        SELECT j.* FROM federation.batches b, LATERAL (
            SELECT batch, id, seq, state, cancelled_at FROM federation.jobs WHERE batch = b.id AND id = $1 LIMIT 1
        ) AS j WHERE $2::text IS NULL OR b.name = $2
        UNION ALL
        SELECT child.* FROM tree, LATERAL (
            SELECT batch, id, seq, state, cancelled_at FROM federation.jobs
            WHERE batch = tree.batch AND parent = tree.id AND seq > tree.seq OFFSET 0
        ) AS child
    )
    SELECT count(*) FROM tree WHERE state NOT IN ('done', 'dead', 'cancelled') AND cancelled_at IS NULL";

/// How many jobs a cancel of this one would stop now, itself and its descendants included.
pub async fn cancellable_jobs(
    config: &Config,
    id: JobId,
    batch: Option<&str>,
) -> Result<u64, Error> {
    let (count,): (i64,) =
        Database::required(config)?.one(query(OPEN_JOBS).bind(uuid_of(id)).bind(batch)).await?;
    Ok(count.unsigned_abs())
}

const WAITING_STEPS: &str = "
    SELECT id, queue, parent IS NULL FROM (
        SELECT * FROM federation.jobs WHERE batch = $1 AND id = $2
        UNION ALL SELECT * FROM federation.jobs WHERE batch = $1 AND parent = $2 AND id <> $2
    ) AS j WHERE state = 'waiting' ORDER BY seq LIMIT $3";

/// A last step with no parent, which `$3` marks, waits for its whole batch. A dead job
/// blocks only a last step that needs all of its jobs done.
const AWAITED: &str = "
    WITH RECURSIVE members AS (
        SELECT id, seq, state, join_rule, false AS blocks FROM federation.jobs WHERE batch = $1 AND id = $2 AND NOT $3
        UNION
        SELECT member.* FROM members AS step, LATERAL (
            SELECT id, seq, state, join_rule, step.join_rule = 'all_done' FROM federation.jobs
            WHERE batch = $1 AND join_id = step.id AND state <> 'done' OFFSET 0
        ) AS member WHERE step.state = 'waiting'
    ), awaited AS (
        SELECT id, seq, state, blocks FROM members
        UNION ALL SELECT id, seq, state, true FROM federation.jobs WHERE $3 AND batch = $1 AND state <> 'done'
    )
    SELECT count(*) FILTER (WHERE state NOT IN ('waiting', 'dead', 'cancelled')),
           count(*) FILTER (WHERE state = 'dead' AND blocks),
           ARRAY(SELECT id FROM awaited WHERE state = 'dead' AND blocks ORDER BY seq LIMIT $4)
    FROM awaited";

pub(super) async fn waiting_joins(
    snapshot: &impl Statements,
    batch: BatchId,
    job: JobId,
) -> Result<Vec<Join>, Error> {
    let steps = query(WAITING_STEPS).bind(batch.0).bind(uuid_of(job)).bind(LISTED_JOINS);
    let mut joins = Vec::new();
    for (step, queue, is_of_batch) in snapshot.all::<(Uuid, String, bool)>(steps).await? {
        let awaited = query(AWAITED).bind(batch.0).bind(step).bind(is_of_batch);
        let (pending, dead, first): (i64, i64, Vec<Uuid>) =
            snapshot.one(awaited.bind(LISTED_BLOCKERS)).await?;
        let blockers = query(
            "SELECT id, queue, error FROM federation.jobs WHERE batch = $1 AND id = ANY($2) ORDER BY seq",
        );
        let blockers = snapshot.all(blockers.bind(batch.0).bind(first)).await?;
        let blocker = |(id, queue, error)| Blocker { id: id_from_uuid(id), queue, error };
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
