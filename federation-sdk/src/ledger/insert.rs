//! Adds rows to the ledger, for a submit, a follow-up or a join.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use federation_core::{Envelope, JobId, Priority, internal::uuid_of};
use sqlx::query;
use uuid::Uuid;

use super::{BatchId, Lease, canonical::same_payload};
use crate::{
    error::Error,
    handler::JoinRule,
    postgres::{Statements, Transaction},
    publish::Outgoing,
};

/// About 3,000 years, which a timestamp can still hold.
const LONGEST_DELAY_MS: u128 = 100_000_000_000_000;
/// Bounds the stored bodies that are read at once, to compare them.
const COMPARED_BYTES: i64 = 8 * 1024 * 1024;

/// A delay, rounded up so that a job is never early.
pub(super) fn milliseconds(delay: Duration) -> i64 {
    delay.as_nanos().div_ceil(1_000_000).min(LONGEST_DELAY_MS) as i64
}

/// Whether the batch may have rows with the ids of the new ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conflicts {
    Possible,
    /// Postgres then need not look for them, which saves much of its work.
    Impossible,
}

/// Where new rows stand in their batch.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub batch: BatchId,
    pub parent: Option<Uuid>,
    pub root: Option<Uuid>,
    /// The last step that waits for them.
    pub join: Option<Uuid>,
    /// Set for a row that is a last step itself.
    pub rule: Option<JoinRule>,
    /// The run and epoch that must still have the parent's row.
    pub claim: Option<(Uuid, i32)>,
    pub conflicts: Conflicts,
}

impl Placement {
    /// For submitted records.
    pub(super) fn record(batch: BatchId) -> Self {
        let conflicts = Conflicts::Possible;
        Self { batch, parent: None, root: None, join: None, rule: None, claim: None, conflicts }
    }

    /// For what a run publishes. Whatever waits for its job waits for these too.
    pub(super) fn under(lease: &Lease) -> Self {
        Self {
            parent: Some(uuid_of(lease.job)),
            root: Some(lease.root),
            join: lease.join,
            claim: Some((lease.run, lease.epoch)),
            ..Self::record(lease.place.batch)
        }
    }

    pub(super) fn under_plain_job(parent: JobId) -> Self {
        let parent = Some(uuid_of(parent));
        Self { parent, root: parent, ..Self::record(BatchId::TRACKED) }
    }
}

pub(super) enum Inserted {
    /// The ids that were new.
    Added(Vec<Uuid>),
    /// The batch is gone.
    Forgotten,
    /// The batch or the parent is cancelled.
    Cancelled,
    LeaseLost,
}

/// The lock on the parent makes a cancel or another run's claim wait, so neither misses a child.
/// A tracked job's delay is spent in the ledger. A batch job's is spent in a wait queue, which
/// needs no upkeep, so that it works with the first release's workers too.
macro_rules! insert {
    ($on_conflict:literal) => {
        concat!(
            "WITH b AS (
                 SELECT id, cancelled_at FROM federation.batches WHERE id = $1 FOR KEY SHARE
             ), parent AS (
                 SELECT cancelled_at, state NOT IN ('queued', 'unclaimed') OR run IS DISTINCT FROM $13
                            AND (epoch <> $14 OR coalesce(lease_until > now(), false)) AS is_lost
                 FROM federation.jobs WHERE $13::uuid IS NOT NULL AND batch = (SELECT id FROM b) AND id = $9 FOR KEY SHARE
             ), checked AS (
                 SELECT coalesce(b.cancelled_at, parent.cancelled_at) IS NOT NULL AS is_cancelled, is_lost IS TRUE AS is_lost
                 FROM b LEFT JOIN parent ON true
             ), given AS (
                 SELECT * FROM unnest($2, $3, $4, $5, $6, $7, $8) AS t (id, queue, body, delay_ms, traceparent, tracestate, is_urgent)
                 WHERE (SELECT NOT is_cancelled AND NOT is_lost FROM checked)
             ), bodies AS (
                 INSERT INTO federation.job_bodies (batch, id, body, not_before, traceparent, tracestate)
                 SELECT $1, id, body, clock_timestamp() + nullif(delay_ms, 0) * interval '1 ms', traceparent, tracestate
                 FROM given ", $on_conflict, "
             ), added AS (
                 INSERT INTO federation.jobs (batch, id, queue, is_urgent, parent, root, join_id, join_rule, state, not_before)
                 SELECT $1, id, queue, is_urgent, $9, $10, $11, $12,
                        CASE WHEN $12::text IS NOT NULL THEN 'waiting' WHEN $1 = 0 AND delay_ms > 0 THEN 'scheduled' ELSE 'held' END,
                        CASE WHEN $1 = 0 THEN clock_timestamp() + nullif(delay_ms, 0) * interval '1 ms' END
                 FROM given ", $on_conflict, " RETURNING id
             )
             SELECT is_cancelled, is_lost, ARRAY(SELECT id FROM added) FROM checked"
        )
    };
}

/// Jobs to insert with one statement, as one array for each column.
#[derive(Default)]
pub(super) struct NewJobs {
    pub ids: Vec<Uuid>,
    bodies: Vec<Vec<u8>>,
    bytes: usize,
    queues: Vec<String>,
    delays: Vec<i64>,
    traceparents: Vec<Option<String>>,
    tracestates: Vec<Option<String>>,
    urgencies: Vec<bool>,
}

impl NewJobs {
    pub(super) const MAX_ROWS: usize = 2000;
    const MAX_BYTES: usize = 4 * 1024 * 1024;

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
        self.urgencies.push(job.state.priority == Priority::High);
        // A valid trace header is ASCII. Another might not fit the database's encoding.
        let trace = job.state.trace.filter(|trace| trace.parent.is_ascii());
        let (parent, state) = trace.map(|trace| (trace.parent, trace.state)).unzip();
        self.traceparents.push(parent);
        self.tracestates.push(state.flatten().filter(|state| state.is_ascii()));
        self.bodies.push(job.body);
    }

    pub(super) fn is_full(&self) -> bool {
        self.ids.len() >= Self::MAX_ROWS || self.bytes >= Self::MAX_BYTES
    }

    pub(super) async fn insert(
        &self,
        database: &impl Statements,
        placement: &Placement,
    ) -> Result<Inserted, Error> {
        let rule = placement.rule.map(|rule| match rule {
            JoinRule::AllDone => "all_done",
            JoinRule::AllEnded => "all_ended",
        });
        let (run, epoch) = placement.claim.unzip();
        let insert = query(match placement.conflicts {
            Conflicts::Possible => insert!("ON CONFLICT DO NOTHING"),
            Conflicts::Impossible => insert!(""),
        });
        let insert = insert.bind(placement.batch.0).bind(&self.ids).bind(&self.queues);
        let insert = insert.bind(&self.bodies).bind(&self.delays).bind(&self.traceparents);
        let insert = insert.bind(&self.tracestates).bind(&self.urgencies).bind(placement.parent);
        let insert = insert.bind(placement.root).bind(placement.join).bind(rule);
        Ok(match database.optional(insert.bind(run).bind(epoch)).await? {
            None => Inserted::Forgotten,
            Some((true, _, _)) => Inserted::Cancelled,
            Some((_, true, _)) => Inserted::LeaseLost,
            Some((false, false, added)) => Inserted::Added(added),
        })
    }

    /// Call it after adding many rows. Otherwise plans made for a small table would scan
    /// the large one for every job.
    pub(super) async fn refresh_statistics(transaction: &Transaction) -> Result<(), Error> {
        transaction.script("ANALYZE (SKIP_LOCKED) federation.jobs, federation.job_bodies").await
    }

    /// The ids and bodies of the jobs that were not `added`, and have another payload than the batch holds.
    pub(super) async fn differing(
        self,
        database: &impl Statements,
        batch: BatchId,
        added: &[Uuid],
    ) -> Result<Vec<(Uuid, Vec<u8>)>, Error> {
        let mut differing = Vec::new();
        if added.len() == self.ids.len() {
            return Ok(differing);
        }
        let added: HashSet<&Uuid> = added.iter().collect();
        let known = self.ids.into_iter().zip(self.bodies).filter(|(id, _)| !added.contains(id));
        let mut given: HashMap<Uuid, Vec<u8>> = known.collect();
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
                let body = given.remove(&id).unwrap_or_default();
                if let (Ok(given), Ok(stored)) =
                    (Envelope::decode(&body), Envelope::decode(&stored))
                    && !same_payload(given.payload_json(), stored.payload_json())
                {
                    differing.push((id, body));
                }
            }
        }
        Ok(differing)
    }
}
