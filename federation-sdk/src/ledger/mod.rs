//! The ledger: one row in Postgres for each tracked job and each job of a batch, and checkpoints.
//! `specs/ledger.md` has its states and invariants.
//!
//! A worker sees it only as a [`JobStore`], which needs no feature. The rest
//! needs feature `postgres`. It may use `handler`, `publish`, `amqp` and `postgres`.

mod store;

#[cfg(feature = "postgres")]
pub(crate) mod backlog;
#[cfg(feature = "postgres")]
mod batch;
#[cfg(feature = "postgres")]
mod canonical;
#[cfg(feature = "postgres")]
mod checkpoints;
#[cfg(feature = "postgres")]
mod chunks;
#[cfg(feature = "postgres")]
mod claim;
#[cfg(feature = "postgres")]
mod controls;
#[cfg(feature = "postgres")]
mod costs;
#[cfg(feature = "postgres")]
mod dead_letters;
#[cfg(feature = "postgres")]
mod descendants;
#[cfg(feature = "postgres")]
mod feed;
#[cfg(feature = "postgres")]
mod finish;
#[cfg(feature = "postgres")]
mod forget;
#[cfg(feature = "postgres")]
mod full_windows;
#[cfg(feature = "postgres")]
mod grouping;
#[cfg(feature = "postgres")]
mod history;
#[cfg(feature = "postgres")]
mod insert;
#[cfg(feature = "postgres")]
mod joins;
#[cfg(feature = "postgres")]
mod last_step;
#[cfg(feature = "postgres")]
mod leases;
#[cfg(feature = "postgres")]
mod manifest;
#[cfg(feature = "postgres")]
pub(crate) mod outlines;
#[cfg(feature = "postgres")]
mod postgres_store;
#[cfg(feature = "postgres")]
mod prune;
#[cfg(feature = "postgres")]
mod record;
#[cfg(feature = "postgres")]
mod results;
#[cfg(feature = "postgres")]
pub(crate) mod schedules;
#[cfg(feature = "postgres")]
mod schema;
#[cfg(feature = "postgres")]
mod shared_check;
#[cfg(feature = "postgres")]
pub(crate) mod standings;
#[cfg(feature = "postgres")]
mod status;
#[cfg(feature = "postgres")]
pub(crate) mod timeline;
#[cfg(feature = "postgres")]
mod tracked;
#[cfg(feature = "postgres")]
mod tree;
#[cfg(feature = "postgres")]
mod update;
#[cfg(feature = "postgres")]
mod upkeep;
#[cfg(feature = "postgres")]
mod wait;

use std::sync::Arc;

#[cfg(feature = "postgres")]
pub(crate) use store::BatchId;
pub(crate) use store::{BatchMessage, BatchQueue, Claim, JobStore, Lease, Recorded, Renewal};
#[cfg(feature = "postgres")]
pub use {
    batch::Batch,
    controls::PauseReason,
    finish::Finished,
    history::{JobEvent, JobHistory, WaitingFor, batch_names, job_histories, jobs_with_key},
    manifest::{Manifest, Submitted},
    results::{BatchResults, StoredResult},
    schema::migrate,
    status::{BatchStatus, Cause, QueueCounts},
    tracked::{Cancellation, EnqueueOptions, Enqueued, JobStatus, Jobs, try_enqueue_all},
    tree::{Children, Join, cancellable_jobs},
    upkeep::relay,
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
    return Ok(Some(Arc::new(postgres_store::PostgresStore::new(
        config,
        url,
        publishing.clone(),
    )?)));
    #[cfg(not(feature = "postgres"))]
    {
        tracing::warn!(
            "FEDERATION_DATABASE_URL is set, but this program was built without the SDK's \
             feature `postgres`: it keeps no checkpoints, and batches will not learn of its jobs"
        );
        Ok(None)
    }
}
