//! Finds the jobs that match a filter, and reads them a page at a time.

use std::{fmt, ops::Range, str::FromStr, time::SystemTime};

use federation_core::{Envelope, JobId, QueueName, internal::uuid_of};
use serde::{Deserialize, Serialize, de::value::StrDeserializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::job_status::optional_rfc3339;
use crate::{
    config::Config,
    error::Error,
    ledger::Batch,
    postgres::{Database, Statements, ascii_only, named, row},
};

const MAX_SEARCH_BYTES: usize = 1000;
/// A list leaves out a payload or a result that is larger.
const LISTED_BYTES: i32 = 16 * 1024;

/// Which jobs to select. A job must pass every part that is given.
///
/// ```
/// # use federation_sdk::admin::{JobFilter, ListedState};
/// let filter = JobFilter::default().with_batch("december").with_state(ListedState::Retrying);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
#[must_use]
pub struct JobFilter {
    /// Their batch.
    pub batch: Option<String>,
    /// Their queue.
    pub queue: Option<QueueName>,
    /// Their state. `Pending` includes `Due`, `Retrying` and `Waiting`.
    pub state: Option<ListedState>,
    /// A part of their key, payload or error, in any case, or their id. A key that a submit or
    /// a follow-up gave is not stored, and matches only as a whole.
    pub search: Option<String>,
}

impl JobFilter {
    /// Keeps only the jobs of this batch.
    pub fn with_batch(self, name: impl Into<String>) -> Self {
        Self { batch: Some(name.into()), ..self }
    }

    /// Keeps only the jobs of this queue.
    pub fn with_queue(self, queue: QueueName) -> Self {
        Self { queue: Some(queue), ..self }
    }

    /// Keeps only the jobs in this state.
    pub fn with_state(self, state: ListedState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Keeps only the jobs that match this [text](Self::search).
    pub fn with_search(self, text: impl Into<String>) -> Self {
        Self { search: Some(text.into()), ..self }
    }
}

named! {
    /// A job's state, with two kinds of pending job told apart.
    #[derive(Hash, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    #[non_exhaustive]
    pub enum ListedState {
        /// Only in a filter: it is pending or running.
        Open = "open",
        /// It has not ended, and is not running.
        Pending = "pending",
        /// Only in a filter: it is pending, and would start if a worker had room for it.
        Due = "due",
        /// It has failed, and waits for its next attempt.
        Retrying = "retrying",
        /// It waits for a delay, a sleep, a signal, a pilot or the jobs of its join.
        Waiting = "waiting",
        /// A worker is running it.
        Running = "running",
        /// It has succeeded.
        Done = "done",
        /// It has failed for good.
        Dead = "dead",
        /// It was cancelled.
        Cancelled = "cancelled",
        /// It was handed off as a plain job.
        Sent = "sent",
    }
}

named! {
    /// The order of a list of jobs.
    #[derive(Default, Hash, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    #[non_exhaustive]
    pub enum JobOrder {
        /// As they were added.
        #[default]
        Oldest = "oldest",
        /// The reverse of that.
        Newest = "newest",
        /// The dearest first.
        Cost = "cost",
        /// The longest latest run first.
        Time = "time",
    }
}

macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                Self::deserialize(StrDeserializer::new(name)).map_err(|error: serde::de::value::Error| {
                    Error::invalid(error.to_string().replace("unknown variant", "there is no"))
                })
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    )*};
}
as_text!(ListedState, JobOrder);

row! {
    /// A line of a list of jobs.
    #[derive(Debug, Clone, Serialize)]
    #[non_exhaustive]
    pub struct ListedJob {
        /// Its id.
        pub id: JobId,
        /// A tracked job outside a batch has none.
        pub batch: Option<String>,
        /// Its queue.
        pub queue: String,
        /// Its state when the line was read.
        pub state: ListedState,
        /// The key that it was enqueued with.
        pub key: Option<String>,
        /// Its latest failure, unless it is done.
        pub error: Option<String>,
        /// How often it has started.
        pub runs: u64,
        /// What all its runs have cost.
        pub cost: f64,
        /// How long its latest run took, or has taken so far.
        pub seconds: Option<f64>,
        /// When its wait ends.
        #[serde(serialize_with = "optional_rfc3339")]
        pub run_at: Option<SystemTime>,
        /// When it ended.
        #[serde(serialize_with = "optional_rfc3339")]
        pub finished_at: Option<SystemTime>,
        /// `None` if it has none, or one of more than 16 KiB.
        pub result: Option<Box<RawValue>>,
        #[serde(skip)]
        envelope: Option<Envelope>,
    } + {
        /// `None` if it has more than 16 KiB.
        pub payload: Option<Box<RawValue>>,
    }
}

/// What keeps a selection cheap, for a page.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Bounds {
    /// How many jobs a search looks at.
    pub reach: Option<u32>,
    /// How many of the matches are kept.
    pub kept: Option<u32>,
}

row! {
    pub(in crate::ledger) struct Found {
        pub batches: Vec<i64>,
        pub ids: Vec<Uuid>,
        total: u64,
        is_partial: bool,
    }
}

/// The jobs that matched a filter at one moment. A job that comes to match later is not among them.
pub struct Selection {
    pub(in crate::ledger) config: Config,
    pub(in crate::ledger) database: Database,
    pub(in crate::ledger) filter: JobFilter,
    pub(in crate::ledger) found: Found,
}

impl Selection {
    pub(crate) async fn read(
        config: &Config,
        filter: &JobFilter,
        order: JobOrder,
        bounds: Bounds,
    ) -> Result<Self, Error> {
        let JobFilter { batch, queue, state, search } = filter;
        let (database, patterns) =
            (Database::required(config)?, search.as_deref().map(patterns).transpose()?);
        let batch = match batch {
            Some(name) => Some(Batch::new(config, name)?.id().await?.0),
            None => None,
        };
        let mut named = Vec::new();
        if let Some(text) = search {
            let queues: Vec<QueueName> = database.values(sql!("lists/queues")).await?;
            let keyed = queues.iter().chain(queue).map(|queue| JobId::for_key(queue, text));
            named.extend(keyed.chain(text.parse()).map(uuid_of));
        }
        let select = sql!("lists/select")
            .bind(batch)
            .bind(queue.as_ref().map(QueueName::as_str))
            .bind(state.map(ListedState::name))
            .bind(bounds.reach.filter(|_| search.is_some()).map(i64::from))
            .bind(patterns)
            .bind(named)
            .bind(order.name())
            .bind(bounds.kept.map(i64::from));
        let snapshot = database.snapshot().await?;
        snapshot.plan_freely().await?;
        let found = snapshot.one(select).await?;
        snapshot.commit().await?;
        Ok(Self { config: config.clone(), database, filter: filter.clone(), found })
    }

    /// How many they are.
    pub fn count(&self) -> u64 {
        self.found.total
    }

    /// What they matched.
    pub fn filter(&self) -> &JobFilter {
        &self.filter
    }

    /// Reads the jobs at these places, as they are now. One that has been deleted is left out.
    pub async fn jobs(&self, places: Range<usize>) -> Result<Vec<ListedJob>, Error> {
        let Found { batches, ids, .. } = &self.found;
        let end = places.end.min(ids.len());
        let places = places.start.min(end)..end;
        let rows = sql!("lists/rows").bind(&batches[places.clone()]).bind(&ids[places]);
        let with_payload = |mut job: ListedJob| {
            job.payload = job.envelope.take().and_then(|it| it.payload().ok());
            job
        };
        Ok(self
            .database
            .all(rows.bind(LISTED_BYTES))
            .await?
            .into_iter()
            .map(with_payload)
            .collect())
    }
}

impl fmt::Debug for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection").field("count", &self.count()).finish_non_exhaustive()
    }
}

/// The first matches, and whether the search has left jobs unseen.
pub async fn select_some(
    config: &Config,
    filter: &JobFilter,
    order: JobOrder,
    bounds: Bounds,
) -> Result<(Selection, bool), Error> {
    let selection = Selection::read(config, filter, order, bounds).await?;
    let is_partial = selection.found.is_partial;
    Ok((selection, is_partial))
}

/// Whether counting a batch may take longer than a person likes to wait.
pub async fn is_ledger_large(config: &Config) -> Result<bool, Error> {
    Database::required(config)?.value(sql!("is_large")).await
}

/// Patterns for `LIKE`: the text itself, and the ways in which JSON may spell it.
fn patterns(text: &str) -> Result<Vec<Vec<u8>>, Error> {
    if text.trim().is_empty() || text.len() > MAX_SEARCH_BYTES || text.contains('\0') {
        return Err(Error::invalid(
            "a search is 1 to 1,000 bytes, with no NUL, and not only spaces",
        ));
    }
    let mut spellings = vec![text.to_owned()];
    for text in [text.to_owned(), text.to_lowercase()] {
        let quoted = serde_json::Value::from(text).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        spellings.extend([escaped.to_owned(), ascii_only(escaped)]);
    }
    spellings.sort();
    spellings.dedup();
    let literal = |text: &String| text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
    Ok(spellings.iter().map(|text| format!("%{}%", literal(text)).into_bytes()).collect())
}
