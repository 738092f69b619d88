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
