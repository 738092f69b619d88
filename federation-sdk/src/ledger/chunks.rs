//! Writes a submit's jobs a chunk at a time, each while the caller encodes the next.

use tokio_util::task::AbortOnDropHandle;

use super::{
    BatchId, Submitted,
    insert::{Conflicts, Inserted, NewJobs, Placement},
    update::replace_bodies,
};
use crate::{
    error::{Error, ErrorKind},
    postgres::Transaction,
    runtime,
};

/// What becomes of a job that the batch has with another payload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KnownJobs {
    Keep,
    Update,
}

type Written = Result<(Transaction, Submitted), Error>;

/// Dropping it rolls the transaction back.
pub(super) struct ChunkWriter {
    batch: BatchId,
    /// The error for a batch that has been cancelled meanwhile.
    if_cancelled: Error,
    /// The latest write, which hands the transaction on. After a failure, its error.
    latest: Result<AbortOnDropHandle<Written>, Error>,
}

impl ChunkWriter {
    pub(super) fn new(transaction: Transaction, batch: BatchId, if_cancelled: Error) -> Self {
        let latest = Ok(runtime::spawn(async { Ok((transaction, Submitted::default())) }));
        Self { batch, if_cancelled, latest }
    }

    /// Waits for the chunk before, and starts this one.
    pub(super) async fn write(
        &mut self,
        rows: NewJobs,
        conflicts: Conflicts,
        known: KnownJobs,
    ) -> Result<(), Error> {
        let (transaction, mut counts) = self.written().await?;
        let (batch, if_cancelled) = (self.batch, self.if_cancelled.clone());
        self.latest = Ok(runtime::spawn(async move {
            let placement = Placement { conflicts, ..Placement::record(batch) };
            let Inserted::Added(added) = rows.insert(&transaction, &placement).await? else {
                return Err(if_cancelled);
            };
            counts.added += added.len() as u64;
            counts.known += (rows.ids.len() - added.len()) as u64;
            let differing = rows.differing(&transaction, batch, &added).await?;
            counts.differing += differing.len() as u64;
            if known == KnownJobs::Update {
                let updated = replace_bodies(&transaction, batch, differing).await?;
                counts.differing -= updated;
                counts.updated += updated;
            }
            Ok((transaction, counts))
        }));
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Written {
        self.written().await
    }

    /// If this is dropped halfway a chunk is lost, so the writer then fails for good.
    async fn written(&mut self) -> Written {
        let interrupted = Error::new(ErrorKind::Database, "the submit was interrupted");
        let written = match std::mem::replace(&mut self.latest, Err(interrupted)) {
            Ok(task) => task.await.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())),
            Err(error) => Err(error),
        };
        written.inspect_err(|error| self.latest = Err(error.clone()))
    }
}
