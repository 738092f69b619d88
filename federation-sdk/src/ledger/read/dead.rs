//! Reads a batch's dead jobs from the ledger, which has them even if their DLQ does not.

use std::time::SystemTime;

use federation_core::{Envelope, JobId, Reason, internal::uuid_of};
use uuid::Uuid;

use crate::{
    error::Error,
    ledger::Batch,
    postgres::{Statements, row},
};

/// Bounds the payloads that are in memory at once.
const PAGE_JOBS: i64 = 32;

row! {
    /// A job of a batch that is dead.
    #[derive(Debug, Clone)]
    #[non_exhaustive]
    pub struct DeadBatchJob {
        /// Its id.
        pub id: JobId,
        /// Where it failed.
        pub queue: String,
        /// The job itself, with its payload.
        pub envelope: Envelope,
        /// The kind of failure.
        pub reason: Reason,
        /// Its last error.
        pub error: String,
        /// The attempts that it has had.
        pub attempts: u32,
        /// When it died.
        pub failed_at: SystemTime,
    }
}

impl Batch {
    /// Shows `visit` each of its dead jobs, in the order of their ids.
    pub async fn dead_jobs(&self, mut visit: impl FnMut(DeadBatchJob)) -> Result<(), Error> {
        let (batch, mut after) = (self.id().await?, Uuid::nil());
        loop {
            let page = sql!("dead_jobs").bind(batch.0).bind(after).bind(PAGE_JOBS);
            let jobs: Vec<DeadBatchJob> = self.database.all(page).await?;
            let Some(last) = jobs.last() else { return Ok(()) };
            after = uuid_of(last.id);
            jobs.into_iter().for_each(&mut visit);
        }
    }
}
