//! The ledger: one row in Postgres for each tracked job and each job of a batch. The row is the
//! job, and its message is only a ticket to run it. `specs/ledger.md` has the design.
//!
//! | Part | Has |
//! |---|---|
//! | `state` | the states and every transition |
//! | `sql/` | every statement, one to a file |
//! | `submit` | what adds jobs |
//! | `run` | what a worker does: feeding, claims, leases, outcomes and upkeep |
//! | `steer` | what an operator changes |
//! | `read` | what an operator sees |
//!
//! A worker sees it only as a [`JobStore`], which needs no feature. The rest needs feature
//! `postgres`. It may use `handler`, `fleet`, `management`, `publish`, `amqp` and `postgres`.
//!
//! # Choices
//!
//! | Choice | Reason |
//! |---|---|
//! | A queue has only a short window of jobs. | The rest waits in Postgres, where no TTL or cap applies, and where a later batch can overtake it. |
//! | A row is queued before its ticket is published. | No transaction waits for the broker, and a feeder that dies in between has only lost a ticket. |
//! | A ticket carries the payload. | A claim reads no body, and a DLQ can be browsed without the database. |
//! | A claim does not wait for the disk. | If a crash of Postgres loses it, the run still has the only ticket, and takes its row again. |
//! | A shared statement passes over a locked row. | One row delays no other job, and two processes cannot deadlock. |
//! | Upkeep reads states, and remembers no position. | Transactions commit out of order. |
//! | While an old transaction makes a scan take over 10 ms, the feeder and the poll start from *shortcuts*, which one process renews every 2 to 10 s. | Postgres keeps the index entries of all jobs that have passed since that transaction began. |
//! | Only one enqueue at a time notifies. | Postgres commits transactions that notify one after another. |
//! | Keys have a table of their own. | A key outlives or frees its job by the clock, which no unique index can express. |
//! | A batch's cost is the one counter. | Each claim must see the budget at once. Every run's total is a row too, so a repeated report adds nothing. |
//! | Our sessions turn off sequential scans and hash joins, except to read a whole batch. | The tables grow faster than their statistics, and a plan for an empty table would scan a full one. |
//! | The pool is our own. | A connection that missed a deadline must be closed, and a refusal to connect must keep its cause. |
//! | Behind a pooler, each statement runs unprepared inside a transaction. | The next transaction may get another session. A start-up setting that only Postgres itself applies tells the two cases apart. |

/// The statement in `sql/NAME.sql`. Those that change a job's state are run through `state`.
#[cfg(feature = "postgres")]
macro_rules! sql {
    ($name:literal) => {
        sqlx::query::<sqlx::Postgres>(include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/src/ledger/sql/",
            $name,
            ".sql"
        )))
    };
}

mod store;

#[cfg(feature = "postgres")]
mod batch;
#[cfg(feature = "postgres")]
mod jobs;
#[cfg(feature = "postgres")]
mod pages;
#[cfg(feature = "postgres")]
mod pilot;
#[cfg(feature = "postgres")]
pub(crate) mod read;
#[cfg(feature = "postgres")]
pub(crate) mod run;
#[cfg(feature = "postgres")]
pub(crate) mod schedules;
#[cfg(feature = "postgres")]
mod settings;
#[cfg(feature = "postgres")]
mod state;
#[cfg(feature = "postgres")]
pub(crate) mod steer;
#[cfg(feature = "postgres")]
pub(crate) mod submit;

use std::sync::Arc;

pub use store::Restarted;
pub(crate) use store::{Claim, JobStore, Recorded, RunStore, Ticket, WorkedQueue};
#[cfg(feature = "postgres")]
pub use {
    batch::Batch,
    jobs::{Cancellation, Jobs, try_enqueue_all},
    read::{BatchStatus, Cause, HeldBack, JobStatus, QueueCounts},
    settings::PauseReason,
    steer::Finished,
    submit::{EnqueueOptions, Manifest, Submitted},
};

use crate::{config::Config, error::Error, publish::PublishConnection};

/// The store that `config` names, if it names one. It connects on first use, so
/// a worker can start while its database is down.
#[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
pub(crate) fn open(
    config: &Config,
    publishing: &Arc<PublishConnection>,
) -> Result<Option<Arc<dyn JobStore>>, Error> {
    let Some(url) = &config.database_url else { return Ok(None) };
    #[cfg(feature = "postgres")]
    return Ok(Some(Arc::new(run::PostgresStore::new(config, url, publishing.clone())?)));
    #[cfg(not(feature = "postgres"))]
    {
        tracing::warn!(
            "FEDERATION_DATABASE_URL is set, but this program was built without the SDK's \
             feature `postgres`: it keeps no checkpoints, and runs no tracked or batch job"
        );
        Ok(None)
    }
}
