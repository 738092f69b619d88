//! Adds jobs to a batch, in one transaction.

use std::{collections::HashMap, fmt, time::Duration};

use federation_core::{
    Job, JobId, QueueName,
    internal::{canonical, fresh_id},
};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Submitted,
    chunks::{ChunkWriter, KnownJobs, Written},
    insert::NewJobs,
    last_step,
    record_keys::{default_key, digest_of, unkeyed_digest},
};
use crate::{
    error::{Error, ErrorKind, Refusal},
    ledger::{
        Batch, pilot, run::end_joins, settings::Settings, state::BatchId, steer::remove_old_copies,
    },
    postgres::{Statements, Transaction},
    publish::{Lineage, Outgoing, PublishError, PublishOptions},
};

/// How long a submit waits for another submit to the same batch.
const TURN_TIMEOUT: Duration = Duration::from_secs(40);

/// Jobs being added to a [`Batch`], in one transaction. Nothing is recorded or
/// sent unless [`submit`](Self::submit) is called.
#[must_use = "a manifest records nothing until it is submitted"]
pub struct Manifest<'a> {
    batch: &'a Batch,
    id: BatchId,
    writer: ChunkWriter,
    rows: NewJobs,
    queues: Vec<QueueName>,
    /// How often each payload without a key has come, by its digest.
    occurrences: HashMap<Uuid, u32>,
    /// The digest of the payload under each key.
    keyed: HashMap<JobId, Uuid>,
    last_step: Option<Outgoing>,
    is_in_pilot: bool,
}

impl Batch {
    /// Records `jobs` in one transaction, then starts feeding the queue.
    /// Submitting the same jobs again adds nothing.
    pub async fn submit<J: Job>(
        &self,
        jobs: impl IntoIterator<Item = J>,
    ) -> Result<Submitted, Error> {
        let mut manifest = self.manifest().await?;
        for job in jobs {
            manifest.add(&job).await?;
        }
        manifest.submit().await
    }

    /// As [`submit`](Self::submit), a job at a time and with options.
    pub async fn manifest(&self) -> Result<Manifest<'_>, Error> {
        Manifest::begin(self, KnownJobs::Keep).await
    }

    /// A manifest in which each job replaces the payload under its key, unless that job is
    /// done or cancelled. The job starts again, even if it was dead or running.
    pub async fn updating_manifest(&self) -> Result<Manifest<'_>, Error> {
        Manifest::begin(self, KnownJobs::Update).await
    }
}

impl<'a> Manifest<'a> {
    async fn begin(batch: &'a Batch, known_jobs: KnownJobs) -> Result<Self, Error> {
        let (transaction, Settings { id, origin, .. }) = take_turn(batch).await?;
        let is_in_pilot = pilot::begin(&transaction, id, batch.limits.pilot).await?;
        let (rows, queues, occurrences, keyed, last_step) = <_>::default();
        let writer = ChunkWriter::new(
            transaction,
            id,
            origin.unwrap_or_else(|| batch.name.clone()),
            known_jobs,
            crate::process::identity::actor(&batch.config),
        );
        Ok(Self { batch, id, writer, rows, queues, occurrences, keyed, last_step, is_in_pilot })
    }

    /// Makes `job` the batch's last step, which runs once all its other jobs are done.
    /// Its [children](crate::Context::children) are the submitted jobs.
    ///
    /// A batch keeps its first last step while that waits. A job that is added to the
    /// batch after it has started makes the last step run again, as a new job.
    pub fn then<J: Job>(&mut self, job: &J) -> Result<(), Error> {
        self.then_with(job, PublishOptions::new())
    }

    /// As [`then`](Self::then), with a priority or another queue.
    pub fn then_with<J: Job>(&mut self, job: &J, options: PublishOptions) -> Result<(), Error> {
        let lineage = Lineage { parent_id: None, batch: Some(&self.batch.name) };
        let queue = options.queue.as_deref().unwrap_or(J::QUEUE);
        let job = Outgoing::with_id(fresh_id(), lineage, queue, job, &options);
        self.last_step = Some(job.map_err(PublishError::into_error)?);
        Ok(())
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
            |error| Error::invalid(format!("the payload cannot be written as JSON: {error}"));
        let payload = serde_json::value::to_raw_value(job).map_err(invalid)?;
        let own_key = options.key.clone();
        options.key.get_or_insert_with(|| {
            let digest = unkeyed_digest(payload.get());
            let occurrence =
                self.occurrences.entry(digest).and_modify(|count| *count += 1).or_insert(1);
            default_key(&self.writer.origin, digest, *occurrence)
        });
        let lineage = Lineage { parent_id: None, batch: Some(&self.batch.name) };
        let job = Outgoing::within(lineage, J::QUEUE, &payload, &options, fresh_id)
            .map_err(PublishError::into_error)?;
        let Some(key) = own_key else { return Ok(job) };
        let digest = digest_of(&canonical(payload.get()));
        match *self.keyed.entry(job.id).or_insert(digest) == digest {
            true => Ok(job),
            false => Err(Error::invalid(format!("key {key:?} is given to two different payloads"))),
        }
    }

    async fn expect_queue(&mut self, queue: &QueueName) -> Result<(), Error> {
        if !self.queues.contains(queue) {
            let publishing = &self.batch.feeder.publishing;
            publishing.connect_if_needed().await?;
            publishing.expect_queue(queue).await?;
            self.queues.push(queue.clone());
        }
        Ok(())
    }

    async fn push(&mut self, job: Outgoing) -> Result<(), Error> {
        self.expect_queue(&job.queue).await?;
        self.rows.push(job, None);
        if self.rows.is_full() {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.writer.write(std::mem::take(&mut self.rows)).await
    }

    /// Writes all but the commit, and returns the id of any last step that waits too. The batch's
    /// row is locked only at the end, so that a long submit holds up no pause and no worker.
    async fn write(mut self) -> Result<(Written, Option<Uuid>), Error> {
        self.flush().await?;
        let last_step = self.last_step.take();
        if let Some(job) = &last_step {
            self.expect_queue(&job.queue).await?;
        }
        let Self { batch, id, writer, is_in_pilot, .. } = self;
        let written = writer.finish().await?;
        let Written { transaction, counts, .. } = &written;
        if counts.added > NewJobs::MAX_ROWS as u64 {
            NewJobs::refresh_statistics(transaction).await?;
        }
        if counts.added + counts.updated > 0 {
            transaction.execute(sql!("note_batch_change").bind(id.0)).await?;
        }
        let waiting = last_step::arrange(transaction, id, &batch.name, last_step).await?;
        if is_in_pilot {
            pilot::draw(transaction, id, batch.limits.pilot).await?;
        } else if batch.limits.pilot.is_some() && counts.added > 0 {
            return Err(pilot::has_started(&batch.name));
        }
        batch.limits.store(transaction, id, false).await?;
        batch.open_settings(transaction).await.map(|_| (written, waiting))
    }

    /// Says what [`submit`](Self::submit) would do, and records nothing.
    pub async fn dry_run(self) -> Result<Submitted, Error> {
        self.write().await.map(|(written, _)| written.counts)
    }

    /// Records the jobs, then sends the first of them. If only the sending
    /// fails, the workers of their queues send them.
    pub async fn submit(self) -> Result<Submitted, Error> {
        let Self { batch, id, .. } = self;
        let (Written { transaction, counts, updated_queues }, waiting) = self.write().await?;
        transaction.commit().await?;
        let detail = format!("{} added, {} updated", counts.added, counts.updated);
        batch.record("batch submit", Some(&detail)).await?;
        let starting = async {
            end_joins(&batch.feeder, waiting.map(|last_step| (id, last_step)).as_slice()).await?;
            batch.feeder.feed_batch(id).await
        };
        starting.await.map_err(|error| {
            error.context("the batch is recorded, but not started; its workers will send its jobs")
        })?;
        if let Err(error) = remove_old_copies(&batch.config, &batch.name, &updated_queues).await {
            tracing::warn!(%error, "the updated jobs' dead letters stay, and will never run");
        }
        Ok(counts)
    }
}

/// Makes the batch if it is new. Two submits to one batch take turns.
pub(super) async fn take_turn(batch: &Batch) -> Result<(Transaction, Settings), Error> {
    let deadline = Instant::now() + TURN_TIMEOUT;
    let transaction = loop {
        let transaction = batch.database.begin().await?;
        match open_batch(&transaction, batch).await {
            Ok(()) => break transaction,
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
    batch.open_settings(&transaction).await.map(|settings| (transaction, settings))
}

async fn open_batch(transaction: &Transaction, batch: &Batch) -> Result<(), Error> {
    transaction.execute(sql!("take_submit_turn").bind(&batch.name)).await?;
    transaction.execute(sql!("open_batch").bind(&batch.name)).await
}

impl fmt::Debug for Manifest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manifest").field("batch", &self.batch.name).finish_non_exhaustive()
    }
}
