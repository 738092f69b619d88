//! Adds rows to the ledger, for a submit or a follow-up.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use federation_core::{Envelope, internal::uuid_of};
use sqlx::query;
use uuid::Uuid;

use super::{BatchId, canonical::same_payload};
use crate::{error::Error, postgres::Statements, publish::Outgoing};

/// About 3,000 years, which a timestamp can still hold.
const LONGEST_DELAY_MS: u128 = 100_000_000_000_000;
/// Bounds the stored bodies that are read at once, to compare them.
const COMPARED_BYTES: i64 = 8 * 1024 * 1024;

/// A delay, rounded up so that a job is never early.
pub(super) fn milliseconds(delay: Duration) -> i64 {
    delay.as_nanos().div_ceil(1_000_000).min(LONGEST_DELAY_MS) as i64
}

/// Jobs to insert with one statement, as one array for each column.
#[derive(Default)]
pub(super) struct NewJobs {
    pub ids: Vec<Uuid>,
    pub bodies: Vec<Vec<u8>>,
    pub bytes: usize,
    queues: Vec<String>,
    delays: Vec<i64>,
    traceparents: Vec<Option<String>>,
    tracestates: Vec<Option<String>>,
}

impl NewJobs {
    pub(super) fn of(job: Outgoing) -> Self {
        let mut jobs = Self::default();
        jobs.push(job);
        jobs
    }

    pub(super) fn push(&mut self, job: Outgoing) {
        self.bytes += job.body.len();
        self.ids.push(uuid_of(job.id));
        self.queues.push(job.queue.to_string());
        self.delays.push(milliseconds(job.delay));
        // A valid trace header is ASCII. Another might not fit the database's encoding.
        let trace = job.state.trace.filter(|trace| trace.parent.is_ascii());
        let (parent, state) = trace.map(|trace| (trace.parent, trace.state)).unzip();
        self.traceparents.push(parent);
        self.tracestates.push(state.flatten().filter(|state| state.is_ascii()));
        self.bodies.push(job.body);
    }

    /// Returns the ids that were new, or `None` if the batch has been forgotten.
    pub(super) async fn insert(
        &self,
        database: &impl Statements,
        batch: BatchId,
    ) -> Result<Option<Vec<Uuid>>, Error> {
        let insert = query(
            "WITH b AS (
                 SELECT id FROM federation.batches WHERE id = $1 FOR KEY SHARE
             ), given AS (
                 SELECT * FROM unnest($2, $3, $4, $5, $6, $7) WITH ORDINALITY
                     AS t (id, queue, body, delay_ms, traceparent, tracestate, n)
             ), bodies AS (
                 INSERT INTO federation.job_bodies (batch, id, body, not_before, traceparent, tracestate)
                 SELECT b.id, given.id, body, clock_timestamp() + nullif(delay_ms, 0) * interval '1 ms',
                        traceparent, tracestate
                 FROM b, given ON CONFLICT DO NOTHING
             ), added AS (
                 INSERT INTO federation.jobs (batch, id, queue)
                 SELECT b.id, given.id, queue FROM b, given ORDER BY n ON CONFLICT DO NOTHING RETURNING id
             )
             SELECT ARRAY(SELECT id FROM added) FROM b",
        );
        let insert = insert.bind(batch.0).bind(&self.ids).bind(&self.queues).bind(&self.bodies);
        let insert = insert.bind(&self.delays).bind(&self.traceparents).bind(&self.tracestates);
        Ok(database.optional(insert).await?.map(|(added,)| added))
    }

    /// How many of the jobs that were not `added` have another payload than the batch holds.
    pub(super) async fn count_differing(
        self,
        database: &impl Statements,
        batch: BatchId,
        added: Vec<Uuid>,
    ) -> Result<u64, Error> {
        if added.len() == self.ids.len() {
            return Ok(0);
        }
        let added: HashSet<Uuid> = added.into_iter().collect();
        let known = self.ids.into_iter().zip(self.bodies).filter(|(id, _)| !added.contains(id));
        let mut given: HashMap<Uuid, Vec<u8>> = known.collect();
        let mut differing = 0;
        while !given.is_empty() {
            // The stored bodies may be much larger than the given ones, so they come in chunks.
            let stored = query(
                "SELECT id, body FROM (
                     SELECT id, body, sum(octet_length(body)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(body) AS before
                     FROM unnest($2::uuid[]) AS given (id), LATERAL (
                         SELECT body FROM federation.job_bodies WHERE batch = $1 AND id = given.id LIMIT 1
                     ) AS stored
                 ) AS sized WHERE before < $3",
            );
            let ids: Vec<Uuid> = given.keys().copied().collect();
            let stored = stored.bind(batch.0).bind(ids).bind(COMPARED_BYTES);
            let stored: Vec<(Uuid, Vec<u8>)> = database.all(stored).await?;
            if stored.is_empty() {
                break;
            }
            for (id, stored) in stored {
                let given = given.remove(&id).unwrap_or_default();
                if let (Ok(given), Ok(stored)) =
                    (Envelope::decode(&given), Envelope::decode(&stored))
                {
                    differing +=
                        u64::from(!same_payload(given.payload_json(), stored.payload_json()));
                }
            }
        }
        Ok(differing)
    }
}
