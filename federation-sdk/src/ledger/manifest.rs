//! Adds jobs to a batch, in one transaction.

use std::{collections::HashMap, fmt, time::Duration};

use federation_core::{Job, JobId, QueueName};
use serde::Serialize;
use sqlx::query;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Batch, BatchId, canonical::canonical, insert::NewJobs};
use crate::{
    error::{Error, ErrorKind, Refusal},
    postgres::{Statements, Transaction},
    publish::{Lineage, Outgoing, PublishError, PublishOptions},
};

const CHUNK_ROWS: usize = 2000;
const CHUNK_BYTES: usize = 4 * 1024 * 1024;
/// How long a submit waits for another submit to the same batch.
const TURN_TIMEOUT: Duration = Duration::from_secs(40);

/// Jobs being added to a [`Batch`], in one transaction. Nothing is recorded or
/// sent unless [`submit`](Self::submit) is called.
#[must_use = "a manifest records nothing until it is submitted"]
pub struct Manifest<'a> {
    batch: &'a Batch,
    id: BatchId,
    transaction: Transaction,
    rows: NewJobs,
    queues: Vec<QueueName>,
    /// How often each payload without a key has come, by its digest.
    occurrences: HashMap<Uuid, u32>,
    /// The digest of the payload under each key.
    keyed: HashMap<JobId, Uuid>,
    given: u64,
    added: u64,
    differing: u64,
}

/// What a submit did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Submitted {
    /// Jobs that are new to the batch.
    pub added: u64,
    /// Jobs that the batch had already. They are left as they are.
    pub known: u64,
    /// Those of the known jobs that came with another payload than the batch has.
    /// The batch keeps its own.
    pub differing: u64,
}

impl<'a> Manifest<'a> {
    pub(super) async fn begin(batch: &'a Batch) -> Result<Self, Error> {
        let deadline = Instant::now() + TURN_TIMEOUT;
        let (transaction, id) = loop {
            let transaction = batch.database.begin().await?;
            // The update locks the batch's row, so two submits to one batch take turns.
            let upsert = query(
                "INSERT INTO federation.batches AS b (name, feed_window) VALUES ($1, coalesce($2, 200))
                 ON CONFLICT (name) DO UPDATE SET feed_window = coalesce($2, b.feed_window) RETURNING id",
            );
            match transaction.one(upsert.bind(&batch.name).bind(batch.window.map(i32::from))).await
            {
                Ok((id,)) => break (transaction, BatchId(id)),
                Err(error) if error.refusal() != Some(Refusal::Locked) => return Err(error),
                Err(_) if Instant::now() < deadline => {
                    tracing::warn!(batch = batch.name, "waiting for another submit to this batch");
                }
                Err(_) => {
                    let text = format!(
                        "another submit to batch {:?} is still running after {TURN_TIMEOUT:?}: try again when it has ended",
                        batch.name
                    );
                    return Err(Error::new(ErrorKind::Busy, text));
                }
            }
        };
        let (rows, queues, occurrences, keyed, given, added, differing) = <_>::default();
        Ok(Self {
            batch,
            id,
            transaction,
            rows,
            queues,
            occurrences,
            keyed,
            given,
            added,
            differing,
        })
    }

    /// Adds a job. Its id comes from the batch's name and the payload, so that
    /// the same manifest adds nothing twice. Equal payloads are separate jobs.
    pub fn add<'m, J: Job>(
        &'m mut self,
        job: &J,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, 'm, J> {
        self.add_with(job, PublishOptions::new())
    }

    /// As [`add`](Self::add), with a key, a delay or another queue. Jobs with
    /// one key are one job, and must have one payload.
    pub fn add_with<'m, J: Job>(
        &'m mut self,
        job: &J,
        options: PublishOptions,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, 'm, J> {
        let job = self.encode(job, options);
        async move { self.push(job?).await }
    }

    fn encode<J: Job>(&mut self, job: &J, mut options: PublishOptions) -> Result<Outgoing, Error> {
        let invalid =
            |error| Error::config(format!("the payload cannot be written as JSON: {error}"));
        let payload = serde_json::value::to_raw_value(job).map_err(invalid)?;
        let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, canonical(payload.get()).as_bytes());
        let own_key = options.key.clone();
        options.key.get_or_insert_with(|| {
            let occurrence =
                self.occurrences.entry(digest).and_modify(|count| *count += 1).or_insert(1);
            format!("{}/{digest}/{occurrence}", self.batch.name)
        });
        let lineage = Lineage { parent_id: None, batch: Some(&self.batch.name) };
        let job = Outgoing::within(lineage, J::QUEUE, &payload, &options)
            .map_err(PublishError::into_error)?;
        match own_key.filter(|_| *self.keyed.entry(job.id).or_insert(digest) != digest) {
            Some(key) => {
                Err(Error::config(format!("key {key:?} is given to two different payloads")))
            }
            None => Ok(job),
        }
    }

    async fn push(&mut self, job: Outgoing) -> Result<(), Error> {
        if !self.queues.contains(&job.queue) {
            self.batch.ready_jobs(job.queue.as_str()).await?.ok_or_else(|| {
                PublishError::Unroutable { queue: job.queue.to_string() }.into_error()
            })?;
            self.queues.push(job.queue.clone());
        }
        self.given += 1;
        self.rows.push(job);
        if self.rows.ids.len() >= CHUNK_ROWS || self.rows.bytes >= CHUNK_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let rows = std::mem::take(&mut self.rows);
        let added = rows.insert(&self.transaction, self.id).await?.unwrap_or_default();
        self.added += added.len() as u64;
        self.differing += rows.count_differing(&self.transaction, self.id, added).await?;
        Ok(())
    }

    /// Records the jobs, then sends the first of them. If only the sending
    /// fails, submitting again or [`Batch::finish`] goes on from there.
    pub async fn submit(mut self) -> Result<Submitted, Error> {
        self.flush().await?;
        if self.added > CHUNK_ROWS as u64 {
            // Without fresh statistics, plans made for a small table would scan the large one for every job.
            self.transaction
                .script("ANALYZE (SKIP_LOCKED) federation.jobs, federation.job_bodies")
                .await?;
        }
        self.transaction.commit().await?;
        let fed = self.batch.feed(self.id).await;
        fed.map_err(|error| {
            error.context("the batch is recorded, but not started; submit it again")
        })?;
        Ok(Submitted {
            added: self.added,
            known: self.given - self.added,
            differing: self.differing,
        })
    }
}

impl fmt::Debug for Manifest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manifest").field("jobs", &self.given).finish_non_exhaustive()
    }
}
