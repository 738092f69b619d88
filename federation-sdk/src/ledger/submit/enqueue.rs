//! Enqueues many jobs in one transaction, a chunk at a time.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use federation_core::{Job, JobId, internal::uuid_of};

use super::EnqueueOptions;
use crate::{error::Error, ledger::Jobs, postgres::Statements};

const CHUNK_JOBS: usize = 500;
const CHUNK_BYTES: usize = 4 * 1024 * 1024;

/// What a bulk enqueue did.
#[derive(Debug)]
pub struct Enqueued {
    /// Each record's job, in order.
    pub ids: Vec<JobId>,
    /// How many jobs are new. The other records had a key that an earlier job holds.
    pub added: usize,
}

/// As [`Jobs::enqueue_all`], for records whose reading can fail. Then nothing is recorded.
pub async fn try_enqueue_all<J: Job, E: From<Error>>(
    jobs: &Jobs,
    records: impl IntoIterator<Item = Result<(J, EnqueueOptions), E>>,
) -> Result<Enqueued, E> {
    let transaction = jobs.database.begin().await?;
    let began = transaction.value(sql!("now")).await?;
    let (mut ids, mut chunk, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (number, record) in (1u64..).zip(records) {
        let (job, options) = record?;
        let argument = options.encode(&job).map_err(|error| {
            error.context(format_args!("nothing was recorded: record {number}"))
        })?;
        bytes += argument.len();
        chunk.push(argument);
        if chunk.len() >= CHUNK_JOBS || bytes >= CHUNK_BYTES {
            send(&transaction, &chunk, &mut ids).await?;
            (chunk, bytes) = <_>::default();
        }
    }
    send(&transaction, &chunk, &mut ids).await?;
    let committed = transaction.commit().await;
    committed.map_err(|error| error.context("either all the jobs were recorded, or none"))?;
    let added = ids.iter().filter(|id| is_made_since(**id, began)).collect::<HashSet<_>>().len();
    Ok(Enqueued { ids, added })
}

async fn send(
    transaction: &impl Statements,
    chunk: &[String],
    ids: &mut Vec<JobId>,
) -> Result<(), Error> {
    let (first, last) = (ids.len() + 1, ids.len() + chunk.len());
    let sent = transaction.values::<JobId>(sql!("enqueue").bind(chunk)).await.map_err(|error| {
        error.context(format_args!("nothing was recorded: records {first} to {last}"))
    });
    sent.map(|new| ids.extend(new))
}

/// `federation.enqueue` starts each id with Postgres's time, in milliseconds.
fn is_made_since(id: JobId, time: DateTime<Utc>) -> bool {
    (uuid_of(id).as_u128() >> 80) as i64 >= time.timestamp_millis()
}
