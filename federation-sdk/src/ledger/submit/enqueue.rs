//! Enqueues many jobs in one transaction, a chunk at a time.
//!
//! Two transactions that take the same keys in opposite orders deadlock. A set that fits one chunk
//! can start again, so it runs beside others until that happens. A larger one has its queues alone.

use std::{collections::HashSet, time::Duration};

use chrono::{DateTime, Utc};
use federation_core::{Job, JobId, internal::uuid_of};
use tokio::time::{Instant, sleep};

use super::EnqueueOptions;
use crate::{
    error::{Error, ErrorKind, Refusal},
    postgres::{Database, Statements, Transaction},
};

const CHUNK_JOBS: usize = 500;
const CHUNK_BYTES: usize = 4 * 1024 * 1024;
const TURN_POLL: Duration = Duration::from_millis(100);
const TURN_TIMEOUT: Duration = Duration::from_secs(1800);

/// What a bulk enqueue did.
#[derive(Debug)]
pub struct Enqueued {
    /// Each record's job, in order.
    pub ids: Vec<JobId>,
    /// How many jobs are new. The other records had a key that an earlier job holds.
    pub added: usize,
}

#[derive(Default)]
struct Chunk {
    arguments: Vec<String>,
    bytes: usize,
    /// The queues in which it takes keys.
    keyed: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Shared,
    Alone,
}

struct Enqueuing {
    transaction: Transaction,
    turn: Turn,
    /// When it got its first turn, by Postgres's clock.
    began: Option<DateTime<Utc>>,
    ids: Vec<JobId>,
}

/// Records all of `records`, or none if one fails or cannot be read.
pub(in crate::ledger) async fn enqueue_all<J: Job, E: From<Error>>(
    database: &Database,
    records: impl IntoIterator<Item = Result<(J, EnqueueOptions), E>>,
) -> Result<Enqueued, E> {
    let (mut chunk, mut large) = (Chunk::default(), None);
    for (number, record) in (1u64..).zip(records) {
        let (job, options) = record?;
        let argument = options.encode(&job).map_err(|error| {
            error.context(format_args!("nothing was recorded: record {number}"))
        })?;
        chunk.keyed.extend(options.keyed_queue::<J>().map(str::to_owned));
        chunk.bytes += argument.len();
        chunk.arguments.push(argument);
        if chunk.arguments.len() >= CHUNK_JOBS || chunk.bytes >= CHUNK_BYTES {
            let enqueuing = match large {
                Some(enqueuing) => enqueuing,
                None => Enqueuing::begin(database, Turn::Alone).await?,
            };
            large = Some(enqueuing.add(&std::mem::take(&mut chunk)).await?);
        }
    }
    let whole = async |turn| Enqueuing::begin(database, turn).await?.add(&chunk).await;
    let added = match large {
        Some(enqueuing) => enqueuing.add(&chunk).await,
        None => match whole(Turn::Shared).await {
            Err(error) if error.refusal() == Some(Refusal::Locked) => whole(Turn::Alone).await,
            added => added,
        },
    };
    Ok(added?.commit().await?)
}

impl Enqueuing {
    async fn begin(database: &Database, turn: Turn) -> Result<Self, Error> {
        Ok(Self { transaction: database.begin().await?, turn, began: None, ids: Vec::new() })
    }

    async fn add(mut self, chunk: &Chunk) -> Result<Self, Error> {
        let (first, last) = (self.ids.len() + 1, self.ids.len() + chunk.arguments.len());
        let adding = async {
            self.await_turn(Vec::from_iter(chunk.keyed.iter().cloned())).await?;
            if self.began.is_none() {
                self.began = Some(self.transaction.value(sql!("now")).await?);
            }
            self.transaction.values::<JobId>(sql!("enqueue").bind(&chunk.arguments)).await
        };
        let ids = adding.await.map_err(|error| {
            error.context(format_args!("nothing was recorded: records {first} to {last}"))
        })?;
        self.ids.extend(ids);
        Ok(self)
    }

    async fn await_turn(&self, queues: Vec<String>) -> Result<(), Error> {
        let deadline = Instant::now() + TURN_TIMEOUT;
        let take = || sql!("take_keys_turn").bind(&queues).bind(self.turn == Turn::Alone);
        while !queues.is_empty() && !self.transaction.value::<bool>(take()).await? {
            if Instant::now() > deadline {
                let text = "another enqueue of keys in this queue has not ended for 30 minutes";
                return Err(Error::new(ErrorKind::Busy, text));
            }
            sleep(TURN_POLL).await;
        }
        Ok(())
    }

    async fn commit(self) -> Result<Enqueued, Error> {
        let Self { transaction, began, ids, .. } = self;
        let committed = transaction.commit().await;
        committed.map_err(|error| error.context("either all the jobs were recorded, or none"))?;
        // `federation.enqueue` starts each id with Postgres's time, in milliseconds.
        let began = began.unwrap_or_default().timestamp_millis();
        let is_new = |id: &&JobId| (uuid_of(**id).as_u128() >> 80) as i64 >= began;
        Ok(Enqueued { added: ids.iter().filter(is_new).collect::<HashSet<_>>().len(), ids })
    }
}
