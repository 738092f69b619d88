use std::{collections::HashMap, fmt};

use federation_core::{Job, JobId, QueueName, internal::uuid_of};
use sqlx::{PgConnection, Postgres, Transaction};
use uuid::Uuid;

use super::{Batch, Fault};
use crate::{
    Error, PublishError, PublishOptions,
    publisher::{Lineage, Outgoing},
};

/// About 3,000 years, which a timestamp can still hold.
const LONGEST_DELAY_MS: u128 = 100_000_000_000_000;
const CHUNK_ROWS: usize = 2000;
const CHUNK_BYTES: usize = 4 * 1024 * 1024;

/// Jobs on their way into the ledger, a column at a time.
#[derive(Default)]
pub(super) struct Rows {
    ids: Vec<Uuid>,
    queues: Vec<String>,
    bodies: Vec<Vec<u8>>,
    delays: Vec<i64>,
    traceparents: Vec<Option<String>>,
    bytes: usize,
}

impl Rows {
    pub(super) fn push(&mut self, job: Outgoing) {
        self.bytes += job.body.len();
        self.ids.push(uuid_of(job.id));
        self.queues.push(job.queue.to_string());
        self.delays.push(job.delay.as_nanos().div_ceil(1_000_000).min(LONGEST_DELAY_MS) as i64);
        self.traceparents.push(job.stamp.trace.map(|trace| trace.parent));
        self.bodies.push(job.body);
    }

    /// How many were new, or `None` if there is no such batch.
    pub(super) async fn insert(
        self,
        connection: &mut PgConnection,
        batch: &str,
    ) -> Result<Option<i64>, Fault> {
        let query = sqlx::query_scalar(
            "WITH b AS (
                 SELECT id FROM federation.batches WHERE name = $1 FOR KEY SHARE
             ), given AS (
                 SELECT * FROM unnest($2, $3, $4, $5, $6) WITH ORDINALITY AS t (id, queue, body, delay_ms, traceparent, n)
             ), bodies AS (
                 INSERT INTO federation.job_bodies (batch, id, body, not_before, traceparent)
                 SELECT b.id, given.id, body, clock_timestamp() + nullif(delay_ms, 0) * interval '1 ms', traceparent
                 FROM b, given ON CONFLICT DO NOTHING
             ), added AS (
                 INSERT INTO federation.jobs (batch, id, queue)
                 SELECT b.id, given.id, queue FROM b, given ORDER BY n ON CONFLICT DO NOTHING RETURNING 1
             )
             SELECT (SELECT count(*) FROM added) FROM b",
        );
        let query = query.bind(batch).bind(self.ids).bind(self.queues).bind(self.bodies);
        Ok(query.bind(self.delays).bind(self.traceparents).fetch_optional(connection).await?)
    }
}

/// Jobs being added to a [`Batch`], in one transaction. Nothing is recorded or
/// sent unless [`submit`](Self::submit) is called.
#[must_use = "a manifest records nothing until it is submitted"]
pub struct Manifest<'a> {
    batch: &'a Batch,
    transaction: Transaction<'static, Postgres>,
    rows: Rows,
    queues: Vec<QueueName>,
    /// How often each payload without a key has come, by its digest.
    occurrences: HashMap<Uuid, u32>,
    /// The digest of the payload under each key.
    keyed: HashMap<JobId, Uuid>,
    given: u64,
    added: u64,
}

/// What a submit did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Submitted {
    /// Jobs that are new to the batch.
    pub added: u64,
    /// Jobs that the batch had already. They are left as they are.
    pub known: u64,
}

impl<'a> Manifest<'a> {
    pub(super) async fn begin(batch: &'a Batch) -> Result<Self, Fault> {
        let mut transaction = Transaction::begin(batch.database.connection().await?, None).await?;
        // The update also makes two submits to one batch take turns.
        let query = sqlx::query(
            "INSERT INTO federation.batches AS b (name, feed_window) VALUES ($1, coalesce($2, 200))
             ON CONFLICT (name) DO UPDATE SET feed_window = coalesce($2, b.feed_window)",
        );
        query
            .bind(&batch.name)
            .bind(batch.window.map(i32::from))
            .execute(&mut *transaction)
            .await?;
        let (rows, queues, occurrences, keyed) = <_>::default();
        Ok(Self { batch, transaction, rows, queues, occurrences, keyed, given: 0, added: 0 })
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
        async move { Ok(self.push(job?).await?) }
    }

    fn encode<J: Job>(&mut self, job: &J, mut options: PublishOptions) -> Result<Outgoing, Error> {
        let invalid =
            |error| Error::config(format!("the payload cannot be written as JSON: {error}"));
        let payload = serde_json::value::to_raw_value(job).map_err(invalid)?;
        let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, canonical(&payload, 0).as_bytes());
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

    async fn push(&mut self, job: Outgoing) -> Result<(), Fault> {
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

    async fn flush(&mut self) -> Result<(), Fault> {
        let added =
            std::mem::take(&mut self.rows).insert(&mut self.transaction, &self.batch.name).await?;
        self.added += added.unwrap_or(0).unsigned_abs();
        Ok(())
    }

    /// Records the jobs, then sends the first of them. If only the sending
    /// fails, submitting again or [`Batch::finish`] goes on from there.
    pub async fn submit(mut self) -> Result<Submitted, Error> {
        self.flush().await?;
        if self.added > CHUNK_ROWS as u64 {
            // Plans made for a small table would scan a large one at every job.
            let analyze =
                sqlx::raw_sql("ANALYZE (SKIP_LOCKED) federation.jobs, federation.job_bodies");
            analyze.execute(&mut *self.transaction).await.map_err(Fault::from)?;
        }
        self.transaction.commit().await.map_err(Fault::from)?;
        self.batch.feed().await.map_err(|Fault(error)| {
            Error::new(
                error.kind(),
                format!("the batch is recorded, but not started; submit it again: {error}"),
            )
        })?;
        Ok(Submitted { added: self.added, known: self.given - self.added })
    }
}

/// The payload with its keys sorted, because a map or a spreadsheet may give
/// them in any order. Null members are left out, so that a payload type
/// can gain an optional field. Numbers keep their digits.
fn canonical(json: &serde_json::value::RawValue, depth: usize) -> String {
    use serde_json::{from_str, value::RawValue};
    let inner = |json| canonical(json, depth + 1);
    if depth > 32 {
        json.get().to_owned()
    } else if let Ok(object) = from_str::<std::collections::BTreeMap<String, &RawValue>>(json.get())
    {
        let members = object
            .into_iter()
            .filter(|(_, value)| value.get() != "null")
            .map(|(key, value)| format!("{}:{}", serde_json::Value::from(key), inner(value)));
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    } else if let Ok(array) = from_str::<Vec<&RawValue>>(json.get()) {
        format!("[{}]", array.into_iter().map(inner).collect::<Vec<_>>().join(","))
    } else {
        from_str::<String>(json.get())
            .map_or(json.get().to_owned(), |text| serde_json::Value::from(text).to_string())
    }
}

impl fmt::Debug for Manifest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manifest").field("jobs", &self.given).finish_non_exhaustive()
    }
}
