//! What one pass saw in a dead-letter queue, in about 60 bytes of memory a job.

use std::{
    cmp::Reverse,
    collections::HashMap,
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use chrono::{DateTime, Utc};
use federation_sdk::{
    Config, DeadJob, DeadLetters, Domain, JobId, Reason,
    internal::TRACKED_BATCH,
    internal::{error_shape, headline, ledger_batch},
};
use serde::{Serialize, Serializer};

use super::{
    MAX_GROUPS,
    details::{Details, DetailsFile, DetailsWriter, Place},
};
use crate::text::time;

/// How much of a cause's error is kept in memory.
const ERROR_CHARS: usize = 240;

/// One death of one job. A job that is replayed and dies again has another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Death {
    pub id: JobId,
    pub at: Option<DateTime<Utc>>,
}

impl Death {
    pub(super) fn of(job: &DeadJob) -> Self {
        Self { id: job.id(), at: job.failed_at().map(Into::into) }
    }
}

pub(super) struct Entry {
    pub death: Death,
    /// The batch that its envelope names. Tracked jobs name one too.
    pub batch: Option<Arc<String>>,
    /// An index of `causes`, or `None` past [`MAX_GROUPS`].
    pub cause: Option<u16>,
    place: Place,
    /// The version since which every snapshot has had it.
    pub since: u64,
}

/// Jobs with the same queue, reason and shape of error.
#[derive(Debug, Clone, Serialize)]
pub struct Cause {
    pub group: String,
    pub queue: Option<String>,
    pub reason: Reason,
    /// The start of the error, with ids, numbers and paths masked.
    pub shape: String,
    pub sample: Sample,
}

/// The job with the lowest id, since browsing reorders the queue.
#[derive(Debug, Clone, Serialize)]
pub struct Sample {
    pub id: JobId,
    /// The start of its error's headline.
    pub error: String,
}

impl Sample {
    fn of(job: &DeadJob) -> Self {
        Self { id: job.id(), error: start(headline(job.error())) }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct CauseCount<'a> {
    #[serde(flatten)]
    pub cause: &'a Cause,
    pub count: usize,
    #[serde(serialize_with = "in_seconds")]
    pub first: Option<DateTime<Utc>>,
    #[serde(serialize_with = "in_seconds")]
    pub last: Option<DateTime<Utc>>,
}

/// Writes a time as the terminal does.
fn in_seconds<S: Serializer>(at: &Option<DateTime<Utc>>, to: S) -> Result<S::Ok, S::Error> {
    at.map(|at| time(at.into())).serialize(to)
}

/// One dead job. In JSON it has the fields of `fedctl dlq list`, and its `payload`.
#[derive(Debug, Clone, Serialize)]
pub struct Listed {
    pub id: JobId,
    #[serde(serialize_with = "in_seconds")]
    pub failed_at: Option<DateTime<Utc>>,
    pub group: Option<String>,
    pub queue: Option<String>,
    pub reason: Option<Reason>,
    #[serde(skip)]
    pub batch: Option<String>,
    #[serde(flatten, serialize_with = "Details::serialize_public")]
    pub details: Option<Details>,
}

/// A job must pass every part that is given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Filter {
    pub group: Option<String>,
    pub batch: Option<String>,
    pub id: Option<JobId>,
}

pub struct Snapshot {
    /// Rises with each snapshot of a queue, across restarts too.
    pub version: u64,
    /// When its pass began.
    pub taken_at: SystemTime,
    /// How many jobs the queue had. It is over `len` if the pass ran out of time.
    pub total: usize,
    pub(super) began: Instant,
    /// For how long it kept other passes out.
    pub(super) took: Duration,
    /// Sorted by death.
    entries: Vec<Entry>,
    causes: Vec<Cause>,
    details: DetailsFile,
}

impl Snapshot {
    /// Reads the queue, for at most `patience` once it has its turn.
    pub(super) async fn take(
        config: &Config,
        domain: &Domain,
        previous: Option<&Self>,
        patience: Duration,
    ) -> Result<Self> {
        let pass = DeadLetters::open(config, domain).await?;
        let (began, taken_at, mut total) = (Instant::now(), SystemTime::now(), pass.total());
        let now = DateTime::<Utc>::from(taken_at).timestamp_millis().unsigned_abs();
        let version = now.max(previous.map_or(0, |it| it.version + 1));
        let (mut entries, mut details) = (Vec::with_capacity(total), DetailsWriter::new());
        let (mut causes, mut batches) = (Causes::default(), HashMap::new());
        let mut is_cut = false;
        let browsing = pass.browse(|job| {
            let (death, envelope) = (Death::of(job), job.envelope());
            let batch = envelope.as_ref().and_then(ledger_batch).filter(|name| name.len() <= 200);
            let shared = |name: &String| Arc::new(name.clone());
            let known =
                previous.and_then(|it| it.of_job(death.id).iter().find(|it| it.death == death));
            entries.push(Entry {
                death,
                batch: batch.map(|it| batches.entry(it.into()).or_insert_with_key(shared).clone()),
                cause: causes.index_of(job),
                place: details.add(job, envelope.as_ref()),
                since: known.map_or(version, |entry| entry.since),
            });
            is_cut = began.elapsed() > patience;
            if is_cut { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        browsing.await?;
        if !is_cut {
            total = entries.len();
        }
        entries.sort_unstable_by_key(|entry| entry.death);
        let (took, causes, details) = (began.elapsed(), causes.list, details.finish());
        Ok(Self { version, taken_at, total, began, took, entries, causes, details })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_complete(&self) -> bool {
        self.len() == self.total
    }

    pub fn died_since(&self, time: SystemTime) -> usize {
        let time = Some(DateTime::<Utc>::from(time));
        self.entries.iter().filter(|entry| entry.death.at >= time).count()
    }

    pub(super) fn of_job(&self, id: JobId) -> &[Entry] {
        let rest = &self.entries[self.entries.partition_point(|entry| entry.death.id < id)..];
        &rest[..rest.partition_point(|entry| entry.death.id == id)]
    }

    fn cause(&self, entry: &Entry) -> Option<&Cause> {
        self.causes.get(usize::from(entry.cause?))
    }

    fn matching<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = &'a Entry> {
        let Filter { group, batch, id } = filter;
        id.map_or(&self.entries[..], |id| self.of_job(id)).iter().filter(move |entry| {
            (group.is_none() || self.cause(entry).map(|it| &it.group) == group.as_ref())
                && (batch.is_none() || entry.batch.as_deref() == batch.as_ref())
        })
    }

    /// The jobs that the snapshot of `version` showed for `filter`, and that are still here.
    pub(super) fn shown<'a>(
        &'a self,
        filter: &'a Filter,
        version: u64,
    ) -> impl Iterator<Item = &'a Entry> {
        self.matching(filter).filter(move |entry| entry.since <= version && version <= self.version)
    }

    /// How many jobs an action would cover, if it were asked for on the snapshot of `version`.
    pub fn count(&self, filter: &Filter, version: u64) -> usize {
        self.shown(filter, version).count()
    }

    /// The causes of the matching jobs, the largest first.
    pub fn causes(&self, filter: &Filter) -> Vec<CauseCount<'_>> {
        let none = |cause| CauseCount { cause, count: 0, first: None, last: None };
        let mut counts: Vec<_> = self.causes.iter().map(none).collect();
        for entry in self.matching(filter) {
            if let Some(counted) = entry.cause.and_then(|at| counts.get_mut(usize::from(at))) {
                counted.count += 1;
                counted.first = counted.first.into_iter().chain(entry.death.at).min();
                counted.last = counted.last.max(entry.death.at);
            }
        }
        counts.retain(|counted| counted.count > 0);
        counts.sort_by_key(|counted| (Reverse(counted.count), &counted.cause.group));
        counts
    }

    /// Some of the matching jobs, in the order of their ids, which browsing does not change.
    pub fn jobs(&self, filter: &Filter, skip: usize, take: usize) -> Vec<Listed> {
        self.matching(filter).skip(skip).take(take).map(|entry| self.listed(entry)).collect()
    }

    fn listed(&self, entry: &Entry) -> Listed {
        let cause = self.cause(entry);
        Listed {
            id: entry.death.id,
            failed_at: entry.death.at,
            group: cause.map(|cause| cause.group.clone()),
            queue: cause.and_then(|cause| cause.queue.clone()),
            reason: cause.map(|cause| cause.reason),
            batch: entry
                .batch
                .as_deref()
                .filter(|name| *name != TRACKED_BATCH)
                .map(|name| name.to_string()),
            details: self.details.read(entry.place),
        }
    }
}

#[derive(Default)]
struct Causes {
    list: Vec<Cause>,
    /// Each group's index in `list`.
    known: HashMap<String, u16>,
}

impl Causes {
    fn index_of(&mut self, job: &DeadJob) -> Option<u16> {
        let group = job.group();
        if let Some(&at) = self.known.get(&group) {
            let sample = &mut self.list[usize::from(at)].sample;
            if job.id() < sample.id {
                *sample = Sample::of(job);
            }
            return Some(at);
        }
        let at = u16::try_from(self.list.len()).ok().filter(|_| self.list.len() < MAX_GROUPS)?;
        self.known.insert(group.clone(), at);
        self.list.push(Cause {
            group,
            queue: job.queue().map(str::to_owned),
            reason: job.reason(),
            shape: start(&error_shape(job.error())),
            sample: Sample::of(job),
        });
        Some(at)
    }
}

fn start(text: &str) -> String {
    match text.char_indices().nth(ERROR_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
