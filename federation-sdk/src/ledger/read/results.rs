//! Reads the results of a batch's jobs, a page at a time.

use std::collections::VecDeque;

use federation_core::{DecodeError, Envelope, QueueName, internal::decode_result};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{
    error::{Error, ErrorKind},
    ledger::{Batch, state::BatchId},
    postgres::{Statements, row},
};

/// No index has the jobs in order, so each scan of the batch finds this many. A cursor
/// would need one scan, but would hold up vacuuming for as long as a slow reader takes.
const IDS_PER_SCAN: i64 = 200_000;
const PAGE_JOBS: usize = 1000;
const PAGE_BYTES: i64 = 8 * 1024 * 1024;

row! {
    struct Scan {
        ids: Vec<Uuid>,
        last_seq: Option<i64>,
    }
}

row! {
    struct Row {
        queue: Option<String>,
        body: Option<Envelope>,
        result: Option<String>,
    }
}

/// A job that is done, and the result that it set.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct JobOutput {
    /// The queue that it ran in.
    pub queue: String,
    /// The job itself, with its payload.
    pub envelope: Envelope,
    json: String,
}

impl JobOutput {
    /// Decodes the result.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode_result(Some(&self.json))
    }

    /// The result as JSON.
    pub fn result_json(&self) -> &str {
        &self.json
    }
}

/// A batch's results, in the order in which its jobs were added. It reads a page at a time.
#[derive(Debug)]
pub struct Results<'a> {
    batch: &'a Batch,
    id: BatchId,
    queues: Vec<String>,
    page: VecDeque<JobOutput>,
    unread: VecDeque<Uuid>,
    /// The `seq` after which the next scan starts. `None` after the last scan.
    scanned_to: Option<i64>,
}

impl Batch {
    /// The jobs of `queues` that are done and set a result. No queue stands for all.
    pub async fn results(&self, queues: &[QueueName]) -> Result<Results<'_>, Error> {
        let (id, queues) = (self.id().await?, queues.iter().map(QueueName::to_string).collect());
        let (page, unread) = <_>::default();
        Ok(Results { batch: self, id, queues, page, unread, scanned_to: Some(0) })
    }
}

impl Results<'_> {
    /// The next result, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<JobOutput>, Error> {
        while self.page.is_empty()
            && let Some(page) = self.next_page().await?
        {
            self.page = page;
        }
        Ok(self.page.pop_front())
    }

    /// A page may be empty, since a job need not set a result.
    async fn next_page(&mut self) -> Result<Option<VecDeque<JobOutput>>, Error> {
        let database = &self.batch.database;
        if self.unread.is_empty()
            && let Some(after) = self.scanned_to
        {
            let scan = sql!("done_ids").bind(self.id.0).bind(after).bind(&self.queues);
            let snapshot = database.snapshot().await?;
            snapshot.plan_freely().await?;
            let Scan { ids, last_seq } = snapshot.one(scan.bind(IDS_PER_SCAN)).await?;
            snapshot.commit().await?;
            self.scanned_to = last_seq.filter(|_| ids.len() as i64 == IDS_PER_SCAN);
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
        let rows: Vec<Row> =
            database.all(sql!("results").bind(self.id.0).bind(ids).bind(PAGE_BYTES)).await?;
        self.unread.drain(..rows.len());
        let stored = |row: Row| {
            Some(JobOutput { queue: row.queue?, envelope: row.body?, json: row.result? })
        };
        Ok(Some(rows.into_iter().filter_map(stored).collect()))
    }
}
