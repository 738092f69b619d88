//! Writes a submit's jobs a chunk at a time, each while the caller encodes the next.

use std::collections::BTreeSet;

use federation_core::internal::uuid_of;
use serde::Serialize;
use tokio_util::task::AbortOnDropHandle;

use super::{
    insert::{NewJobs, Parent, Role},
    record_keys::refuse_other_key,
};
use crate::{
    error::Error,
    ledger::{
        state::BatchId,
        steer::{Restart, RestartAnswer, restart},
    },
    postgres::{Transaction, column},
    runtime,
};

/// What becomes of a job that the batch has with another payload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::ledger) enum KnownJobs {
    Keep,
    Update,
}

/// A submit so far.
pub(super) struct Written {
    pub transaction: Transaction,
    pub counts: Submitted,
    /// The queues of the jobs that took a new payload.
    pub updated_queues: BTreeSet<String>,
}

/// Dropping it rolls the transaction back.
pub(super) struct ChunkWriter {
    batch: BatchId,
    /// The name from which its records take their ids: its own, unless it is a rerun.
    pub origin: String,
    known: KnownJobs,
    /// Who its edits are recorded under.
    actor: String,
    /// The latest write, which hands the transaction on. After a failure, its error.
    latest: Result<AbortOnDropHandle<Result<Written, Error>>, Error>,
}

impl ChunkWriter {
    pub(super) fn new(
        transaction: Transaction,
        batch: BatchId,
        origin: String,
        known: KnownJobs,
        actor: &str,
    ) -> Self {
        let written =
            Written { transaction, counts: <_>::default(), updated_queues: <_>::default() };
        Self {
            batch,
            origin,
            known,
            actor: actor.into(),
            latest: Ok(runtime::spawn(async { Ok(written) })),
        }
    }

    /// Waits for the chunk before, and starts this one.
    pub(super) async fn write(&mut self, rows: NewJobs) -> Result<(), Error> {
        let (mut written, batch, known) = (self.written().await?, self.batch, self.known);
        let (origin, actor) = (self.origin.clone(), self.actor.clone());
        self.latest = Ok(runtime::spawn(async move {
            let Written { transaction, counts, updated_queues } = &mut written;
            if let (0, Some((first, _))) = (counts.added + counts.known, rows.jobs.first()) {
                refuse_other_key(transaction, batch, &origin, first).await?;
            }
            let added = rows.insert(transaction, Parent::Batch(batch), Role::Job).await?;
            counts.added += added.len() as u64;
            counts.known += (rows.jobs.len() - added.len()) as u64;
            let differing = rows.differing(transaction, batch, &added).await?;
            counts.differing += differing.len() as u64;
            if known == KnownJobs::Update {
                let edits = column(&differing, |job| Restart {
                    body: Some(&job.body),
                    ..Restart::of(batch, uuid_of(job.id))
                });
                for job in restart(transaction, &edits, &actor).await? {
                    if job.answer == RestartAnswer::Restarted {
                        (counts.differing, counts.updated) =
                            (counts.differing - 1, counts.updated + 1);
                        updated_queues.insert(job.queue);
                    }
                }
            }
            Ok(written)
        }));
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Written, Error> {
        self.written().await
    }

    /// If this is dropped halfway a chunk is lost, so the writer then fails for good.
    async fn written(&mut self) -> Result<Written, Error> {
        let interrupted = Error::unavailable("the submit was interrupted");
        let written = match std::mem::replace(&mut self.latest, Err(interrupted)) {
            Ok(task) => task.await.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())),
            Err(error) => Err(error),
        };
        written.inspect_err(|error| self.latest = Err(error.clone()))
    }
}

/// What a submit did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Submitted {
    /// Jobs that are new to the batch.
    pub added: u64,
    /// Jobs that the batch had already.
    pub known: u64,
    /// Those of the known jobs that came with another payload, and keep the one that they had.
    pub differing: u64,
    /// Those of the known jobs that took a new payload, through [`updating_manifest`](crate::Batch::updating_manifest).
    pub updated: u64,
}
