//! A job's descendants, and what its joins wait for. Counts are exact, and lists are
//! short however large the tree is.
#![allow(missing_docs)]

use federation_core::{JobId, JobState, internal::uuid_of};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    config::Config,
    error::Error,
    ledger::state::BatchId,
    postgres::{Database, Statements, row},
};

/// How many children each job lists, by its depth. That makes at most 10 + 30 + 60 jobs.
pub(super) const LISTED_BY_DEPTH: [i64; 3] = [10, 3, 2];
const LISTED_JOINS: i64 = 10;
const LISTED_BLOCKERS: i64 = 10;

row! {
    /// The jobs that one job published.
    #[derive(Debug, Default, Serialize)]
    pub struct Children {
        pub total: u64,
        pub pending: u64,
        pub running: u64,
        pub done: u64,
        pub dead: u64,
        pub cancelled: u64,
    } + {
        /// Last steps come first, then the dead, the running and the pending.
        pub listed: Vec<Descendant>,
    }
}

row! {
    #[derive(Debug, Serialize)]
    pub struct Descendant {
        pub id: JobId,
        pub queue: String,
        pub state: JobState,
        pub error: Option<String>,
        pub is_last_step: bool,
    } + {
        pub children: Children,
    }
}

row! {
    /// A join whose last step still waits. Its counts include the joins that are nested in it.
    #[derive(Debug, Serialize)]
    pub struct Join {
        pub last_step: JobId,
        pub queue: String,
        /// The jobs that have not ended, apart from other last steps that wait.
        pub pending: u64,
        /// The dead jobs that block it until they are replayed.
        pub dead: u64,
        #[serde(skip)]
        blockers: Vec<Uuid>,
    } + {
        /// The first of those.
        pub blocked_by: Vec<Blocker>,
    }
}

row! {
    #[derive(Debug, Serialize)]
    pub struct Blocker {
        pub id: JobId,
        pub queue: String,
        pub error: Option<String>,
    }
}

/// Lists as many children at each depth as `limits` says.
pub(super) async fn children_of(
    snapshot: &impl Statements,
    batch: BatchId,
    parent: Uuid,
    limits: &[i64],
) -> Result<Children, Error> {
    let mut children: Children =
        snapshot.one(sql!("count_children").bind(batch.0).bind(parent)).await?;
    if let ([limit, deeper @ ..], 1..) = (limits, children.total) {
        children.listed =
            snapshot.all(sql!("list_children").bind(batch.0).bind(parent).bind(limit)).await?;
        for child in &mut children.listed {
            child.children =
                Box::pin(children_of(snapshot, batch, uuid_of(child.id), deeper)).await?;
        }
    }
    Ok(children)
}

/// How many jobs a cancel of this one would stop now, itself and its descendants included.
pub async fn cancellable_jobs(
    config: &Config,
    id: JobId,
    batch: Option<&str>,
) -> Result<u64, Error> {
    let count = sql!("count_cancellable").bind(uuid_of(id)).bind(batch);
    Database::required(config)?.value(count).await
}

pub(super) async fn waiting_joins(
    snapshot: &impl Statements,
    batch: BatchId,
    job: JobId,
) -> Result<Vec<Join>, Error> {
    let steps = sql!("waiting_joins").bind(batch.0).bind(uuid_of(job)).bind(LISTED_JOINS);
    let mut joins: Vec<Join> = snapshot.all(steps.bind(LISTED_BLOCKERS)).await?;
    for join in &mut joins {
        join.blocked_by = snapshot.all(sql!("blockers").bind(batch.0).bind(&join.blockers)).await?;
    }
    Ok(joins)
}
