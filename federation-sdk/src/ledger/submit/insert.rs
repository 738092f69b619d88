//! Adds rows to the ledger, for a submit, a follow-up or a join.

use std::{collections::HashSet, time::Duration};

use federation_core::{
    Envelope, Priority,
    internal::{same_payload, uuid_of},
};
use uuid::Uuid;

use crate::{
    error::{Error, Refusal},
    handler::{Interruption, JoinRule},
    ledger::{
        run::Lease,
        state::{BatchId, Transition},
    },
    observe::TraceContext,
    postgres::{Database, Statements, Transaction, column, row},
    publish::Outgoing,
};

/// About 3,000 years, which a timestamp can still hold.
const LONGEST_DELAY_MS: u128 = 100_000_000_000_000;
/// Bounds the stored bodies that are read at once.
const READ_BYTES: i64 = 8 * 1024 * 1024;

/// A delay, rounded up so that a job is never early.
pub(in crate::ledger) fn milliseconds(delay: Duration) -> i64 {
    delay.as_nanos().div_ceil(1_000_000).min(LONGEST_DELAY_MS) as i64
}

/// Whose jobs new rows are.
#[derive(Clone, Copy)]
pub(in crate::ledger) enum Parent<'a> {
    /// Nobody's: they are submitted to this batch.
    Batch(BatchId),
    /// A run's that has a row. Whatever waits for its job waits for these too.
    Claimed(&'a Lease),
    /// A plain job's, so they are tracked.
    Plain(Uuid),
}

impl<'a> Parent<'a> {
    pub(in crate::ledger) fn batch(self) -> BatchId {
        match self {
            Self::Batch(batch) => batch,
            Self::Claimed(lease) => lease.batch,
            Self::Plain(_) => BatchId::TRACKED,
        }
    }

    pub(super) fn job(self) -> Option<Uuid> {
        match self {
            Self::Batch(_) => None,
            Self::Claimed(lease) => Some(lease.job),
            Self::Plain(job) => Some(job),
        }
    }

    pub(super) fn lease(self) -> Option<&'a Lease> {
        if let Self::Claimed(lease) = self { Some(lease) } else { None }
    }

    /// Call it once what the run has written for `job` is committed.
    pub(super) async fn note_added(self, database: &Database, job: Uuid) -> Result<(), Error> {
        let Some(lease) = self.lease() else { return Ok(()) };
        let newest = database.one(sql!("witness").bind(lease.batch.0).bind(job)).await?;
        let mut witness = lease.witness.lock();
        *witness = witness.max(Some(newest));
        Ok(())
    }
}

/// Tells a run that may add nothing to end, and returns the error for its handler.
pub(in crate::ledger) fn interrupted(parent: Parent<'_>, cause: Interruption) -> Error {
    parent.lease().iter().for_each(|lease| lease.report.interrupt(cause));
    let text = match parent {
        Parent::Batch(_) => "the batch is cancelled: forget it, or use another name",
        _ => "the job was cancelled, or given to another worker",
    };
    Error::conflict(text).refused(Refusal::Permanent)
}

/// What new rows are to a join.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Job,
    KeyedFollowUp,
    LastStep(JoinRule),
    ChildOf(Uuid),
}

pub(super) fn rule_name(rule: JoinRule) -> &'static str {
    match rule {
        JoinRule::AllDone => "all_done",
        JoinRule::AllEnded => "all_ended",
    }
}

row! {
    struct Added {
        is_cancelled: bool,
        is_lost: bool,
        ids: Vec<Uuid>,
    }
}

/// Jobs to insert with one statement, each with any place among a join's children.
#[derive(Default)]
pub(super) struct NewJobs {
    pub jobs: Vec<(Outgoing, Option<i64>)>,
    bytes: usize,
}

impl NewJobs {
    pub(super) const MAX_ROWS: usize = 2000;
    const MAX_BYTES: usize = 4 * 1024 * 1024;

    pub(super) fn of(job: Outgoing) -> Self {
        Self { bytes: job.body.len(), jobs: vec![(job, None)] }
    }

    pub(super) fn push(&mut self, job: Outgoing, position: Option<i64>) {
        self.bytes += job.body.len();
        self.jobs.push((job, position));
    }

    pub(super) fn is_full(&self) -> bool {
        self.jobs.len() >= Self::MAX_ROWS || self.bytes >= Self::MAX_BYTES
    }

    /// Returns the ids that were new.
    pub(super) async fn insert(
        &self,
        database: &impl Statements,
        parent: Parent<'_>,
        role: Role,
    ) -> Result<Vec<Uuid>, Error> {
        // A valid trace header is ASCII. Another might not fit the database's encoding.
        fn trace(job: &Outgoing) -> Option<&TraceContext> {
            job.state.trace.as_ref().filter(|trace| trace.parent.is_ascii())
        }
        let (jobs, lease) = (&self.jobs, parent.lease());
        let witness = lease.and_then(|it| *it.witness.lock());
        let add = Transition::Add
            .statement()
            .bind(parent.batch().0)
            .bind(column(jobs, |(job, _)| uuid_of(job.id)))
            .bind(column(jobs, |(job, _)| job.queue.as_str()))
            .bind(column(jobs, |(job, _)| job.body.as_slice()))
            .bind(column(jobs, |(job, _)| milliseconds(job.delay)))
            .bind(column(jobs, |(job, _)| Some(trace(job)?.parent.as_str())))
            .bind(column(jobs, |(job, _)| trace(job)?.state.as_deref().filter(|it| it.is_ascii())))
            .bind(column(jobs, |(job, _)| job.state.priority == Priority::High))
            .bind(column(jobs, |(_, position)| *position))
            .bind(parent.job())
            .bind(lease.map(|it| it.root).or(parent.job()))
            .bind(if let Role::ChildOf(step) = role {
                Some(step)
            } else {
                lease.and_then(|it| it.join)
            })
            .bind(if let Role::LastStep(rule) = role { Some(rule_name(rule)) } else { None })
            .bind(lease.map(|it| it.run))
            .bind(lease.map(|it| it.epoch))
            .bind(witness.map(|it| it.id))
            .bind(witness.map(|it| it.payload_epoch))
            .bind(matches!(role, Role::KeyedFollowUp));
        match database.optional(add).await? {
            None | Some(Added { is_cancelled: true, .. }) => {
                Err(interrupted(parent, Interruption::Cancelled))
            }
            Some(Added { is_lost: true, .. }) => Err(interrupted(parent, Interruption::LeaseLost)),
            Some(Added { ids, .. }) => Ok(ids),
        }
    }

    /// Call it after adding many rows, so that reads of the whole batch get good plans.
    pub(super) async fn refresh_statistics(transaction: &Transaction) -> Result<(), Error> {
        transaction.script("ANALYZE (SKIP_LOCKED) federation.jobs, federation.job_bodies").await
    }

    /// The jobs that were not `added`, and have another payload than the batch holds.
    pub(super) async fn differing(
        &self,
        database: &impl Statements,
        batch: BatchId,
        added: &[Uuid],
    ) -> Result<Vec<&Outgoing>, Error> {
        let added: HashSet<&Uuid> = added.iter().collect();
        let jobs = self.jobs.iter().map(|(job, _)| job);
        let known: Vec<_> = jobs.filter(|job| !added.contains(&uuid_of(job.id))).collect();
        let mut differing = Vec::new();
        read_bodies(database, batch, &column(&known, |job| uuid_of(job.id)), |at, stored| {
            differing.extend(Some(known[at]).filter(|job| !is_same_payload(&job.body, stored)));
        })
        .await?;
        Ok(differing)
    }
}

pub(super) fn is_same_payload(body: &[u8], other: &[u8]) -> bool {
    matches!(
        (Envelope::decode(body), Envelope::decode(other)),
        (Ok(one), Ok(other)) if same_payload(one.payload_json(), other.payload_json())
    )
}

row! {
    pub(super) struct Stored {
        /// Its place among the ids that were asked for, from 1.
        pub n: i64,
        pub body: Vec<u8>,
    }
}

/// The bodies of the first of `ids`, as many as fit a limit in bytes.
pub(super) async fn bodies_page(
    database: &impl Statements,
    batch: BatchId,
    ids: &[Uuid],
) -> Result<Vec<Stored>, Error> {
    database.all(sql!("bodies").bind(batch.0).bind(ids).bind(READ_BYTES)).await
}

/// Shows `visit` the stored body of each job that has one, with its index in `ids`.
pub(super) async fn read_bodies(
    database: &impl Statements,
    batch: BatchId,
    ids: &[Uuid],
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<(), Error> {
    let mut from = 0;
    while from < ids.len() {
        let page = &ids[from..ids.len().min(from + NewJobs::MAX_ROWS)];
        let stored = bodies_page(database, batch, page).await?;
        stored.iter().for_each(|it| visit(from + it.n as usize - 1, &it.body));
        from += stored.last().map_or(page.len(), |it| it.n as usize);
    }
    Ok(())
}
