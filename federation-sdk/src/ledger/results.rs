//! Reads the results of a batch's jobs, a page at a time.

use std::collections::VecDeque;

use federation_core::{Envelope, QueueName};
use sqlx::query;
use uuid::Uuid;

use super::{Batch, BatchId};
use crate::{
    error::{Error, ErrorKind},
    postgres::Statements,
};

/// No index has the jobs in order, so each scan of the batch finds this many. A cursor
/// would need one scan, but would hold up vacuuming for as long as a slow reader takes.
const IDS_PER_SCAN: i64 = 200_000;
const PAGE_JOBS: usize = 1000;
const PAGE_BYTES: i64 = 8 * 1024 * 1024;

const NEXT_IDS: &str = "
    SELECT coalesce(array_agg(id ORDER BY seq), '{}'), max(seq) FROM (
        SELECT id, seq FROM federation.jobs
        WHERE batch = $1 AND state = 'done' AND seq > $2 AND (cardinality($3::text[]) = 0 OR queue = ANY($3))
        ORDER BY seq LIMIT $4
    ) AS next";

/// Gives a row for each id that it covers, with NULLs for a job that has no result.
const READ_PAGE: &str = "
    SELECT queue, body, result FROM (
        SELECT *, sum(size) OVER (ORDER BY n) - size AS before FROM (
            SELECT n, queue, body, result, coalesce(octet_length(body) + octet_length(result), 0) AS size
            FROM unnest($2::uuid[]) WITH ORDINALITY AS given (id, n) LEFT JOIN LATERAL (
                SELECT result::text,
                       (SELECT queue FROM federation.jobs WHERE batch = $1 AND id = given.id),
                       (SELECT body FROM federation.job_bodies WHERE batch = $1 AND id = given.id)
                FROM federation.job_results WHERE batch = $1 AND id = given.id LIMIT 1
            ) AS stored ON true
        ) AS sized
    ) AS summed WHERE before < $3 ORDER BY n";

/// A job that is done, and the result that it set.
#[derive(Debug)]
pub struct StoredResult {
    /// The queue that it ran in.
    pub queue: String,
    /// The job itself.
    pub envelope: Envelope,
    /// The result, as JSON.
    pub json: String,
}

/// A batch's results, in the order in which its jobs were added.
#[derive(Debug)]
pub struct BatchResults<'a> {
    batch: &'a Batch,
    id: BatchId,
    queues: Vec<String>,
    unread: VecDeque<Uuid>,
    /// The `seq` after which the next scan starts. `None` after the last scan.
    scanned_to: Option<i64>,
}

impl<'a> BatchResults<'a> {
    /// Covers the jobs of `queues`, or all jobs if it is empty.
    pub async fn open(batch: &'a Batch, queues: &[QueueName]) -> Result<Self, Error> {
        let (id, queues) = (batch.id().await?, queues.iter().map(QueueName::to_string).collect());
        Ok(Self { batch, id, queues, unread: VecDeque::new(), scanned_to: Some(0) })
    }

    /// The next results, which may be none, or `None` after the last.
    pub async fn next_page(&mut self) -> Result<Option<Vec<StoredResult>>, Error> {
        let database = &self.batch.database;
        if self.unread.is_empty()
            && let Some(after) = self.scanned_to
        {
            let scan = query(NEXT_IDS).bind(self.id.0).bind(after).bind(&self.queues);
            let (ids, last): (Vec<Uuid>, Option<i64>) =
                database.one(scan.bind(IDS_PER_SCAN)).await?;
            self.scanned_to = last.filter(|_| ids.len() as i64 == IDS_PER_SCAN);
            self.unread = ids.into();
        }
        if self.unread.is_empty() {
            // The results of a batch that was forgotten meanwhile must not pass for complete.
            return match self.batch.id().await? == self.id {
                true => Ok(None),
                false => Err(Error::new(ErrorKind::NotFound, "the batch was forgotten meanwhile")),
            };
        }
        let ids: Vec<Uuid> = self.unread.iter().take(PAGE_JOBS).copied().collect();
        type Row = (Option<String>, Option<Vec<u8>>, Option<String>);
        let rows: Vec<Row> =
            database.all(query(READ_PAGE).bind(self.id.0).bind(ids).bind(PAGE_BYTES)).await?;
        self.unread.drain(..rows.len());
        let stored =
            rows.into_iter().filter_map(|(queue, body, json)| Some((queue?, body?, json?)));
        let decode = |(queue, body, json): (_, Vec<u8>, _)| {
            let envelope = Envelope::decode(&body).map_err(|fault| {
                Error::new(ErrorKind::Database, format!("a job's body is damaged: {fault}"))
            })?;
            Ok(StoredResult { queue, envelope, json })
        };
        stored.map(decode).collect::<Result<_, _>>().map(Some)
    }
}
