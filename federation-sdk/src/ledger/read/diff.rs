//! Compares two batches' results, a page of records at a time.
//!
//! Records and keyed follow-ups are paired by their ids. The other children of a pair are paired by
//! id too, and the rest in their order within each queue.

use std::{
    collections::{HashMap, VecDeque},
    ops::ControlFlow,
};

use federation_core::{
    Envelope, JobId, JobState, QueueName,
    internal::{FieldChange, field_changes, id_from_uuid, state_named},
};
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{
    error::{Error, ErrorKind},
    ledger::{Batch, pages::Pages, state::BatchId},
    postgres::{Statements, row},
};

/// So many pairs have their children read at once, and so many their payloads and results.
const PARENTS_AT_ONCE: usize = 500;
const OUTCOMES_AT_ONCE: usize = 32;

/// A job whose outcome differs between two batches.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Its id in the new batch, or else in the old.
    pub id: JobId,
    /// Its stage.
    pub queue: String,
    /// How it differs.
    pub change: Change,
    /// Its payload in the new batch, or else in the old.
    pub payload: Box<RawValue>,
    /// Its result in the old batch, which is null if it had none.
    pub old: Box<RawValue>,
    /// Its result in the new batch.
    pub new: Box<RawValue>,
    /// Its state in the old batch, if that has it.
    pub old_state: Option<JobState>,
    /// Its state in the new batch.
    pub new_state: Option<JobState>,
    /// Its cause, if it is dead in the new batch.
    pub error: Option<String>,
    /// The fields that differ, if both batches have it.
    pub fields: Vec<FieldChange>,
}

/// How a job differs between two batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// It has another result, or has ended in another way.
    Changed,
    /// Only the new batch has it.
    New,
    /// Only the old batch has it.
    Missing,
}

/// How many jobs of two batches are alike, and how many differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct DiffCounts {
    pub same: u64,
    pub changed: u64,
    pub new: u64,
    pub missing: u64,
    /// Jobs that have not ended in one of the batches, or that it may yet add.
    pub pending: u64,
}

row! {
    #[derive(Clone)]
    struct Job {
        id: Uuid,
        parent: Option<Uuid>,
        queue: String,
        state: String,
        is_last_step: bool,
        digest: Option<String>,
    }
}

row! {
    struct Outcome {
        body: Envelope,
        result: Option<Box<RawValue>>,
        error: Option<String>,
    }
}

struct Pair {
    /// The old job and the new.
    jobs: [Option<Job>; 2],
    /// Whether the batch that lacks the job may yet add it.
    may_come: bool,
}

impl Pair {
    fn states(&self) -> [Option<JobState>; 2] {
        self.jobs.each_ref().map(|job| job.as_ref().map(|it| state_named(&it.state)))
    }

    fn is_pending(&self) -> bool {
        self.may_come || self.states().iter().flatten().any(|state| !state.has_ended())
    }
}

/// Pairs the jobs that have one id, and with `by_order` the rest too.
fn pair(
    old: Vec<Job>,
    new: Vec<Job>,
    by_order: bool,
    may_come: impl Fn(&[Option<Job>; 2]) -> bool,
) -> Vec<Pair> {
    let at: HashMap<Uuid, usize> = old.iter().enumerate().map(|(at, job)| (job.id, at)).collect();
    let mut old: Vec<_> = old.into_iter().map(Some).collect();
    let mut pairs: Vec<_> = new
        .into_iter()
        .map(|job| [at.get(&job.id).and_then(|at| old[*at].take()), Some(job)])
        .collect();
    let mut left: HashMap<_, VecDeque<Job>> = HashMap::new();
    for job in old.into_iter().flatten() {
        left.entry((job.queue.clone(), job.is_last_step)).or_default().push_back(job);
    }
    for pair in pairs.iter_mut().filter(|_| by_order) {
        if let [old @ None, Some(new)] = pair {
            *old =
                left.get_mut(&(new.queue.clone(), new.is_last_step)).and_then(VecDeque::pop_front);
        }
    }
    pairs.extend(left.into_values().flatten().map(|job| [Some(job), None]));
    pairs
        .into_iter()
        .map(|jobs| Pair { may_come: jobs.iter().any(Option::is_none) && may_come(&jobs), jobs })
        .collect()
}

struct Comparing<'a, V> {
    batch: &'a Batch,
    ids: [BatchId; 2],
    queue: Option<&'a QueueName>,
    counts: DiffCounts,
    /// How many more jobs it may look at.
    reach: u64,
    visit: V,
}

impl Batch {
    /// Shows `visit` each job of `queue`, or of any, whose outcome differs from that in the batch `old`,
    /// until it breaks. It compares a batch with its [rerun](Self::rerun_of), or two whose records have the same keys.
    pub async fn diff(
        &self,
        old: &str,
        queue: Option<&QueueName>,
        visit: impl FnMut(&Difference) -> ControlFlow<()>,
    ) -> Result<DiffCounts, Error> {
        self.diff_within(old, queue, u64::MAX, visit).await.map(|(counts, _)| counts)
    }

    /// Also returns whether it has compared all jobs.
    async fn diff_within(
        &self,
        old: &str,
        queue: Option<&QueueName>,
        reach: u64,
        visit: impl FnMut(&Difference) -> ControlFlow<()>,
    ) -> Result<(DiffCounts, bool), Error> {
        let old = Batch::new(&self.config, old)?;
        let (ids, statuses) =
            ([old.id().await?, self.id().await?], [old.status().await?, self.status().await?]);
        if let Some(queue) = queue.filter(|it| {
            statuses.iter().flat_map(|it| &it.queues).all(|stage| stage.queue != it.as_str())
        }) {
            return Err(Error::invalid(format!("neither batch has used queue {queue}")));
        }
        let mut comparing =
            Comparing { batch: self, ids, queue, counts: <_>::default(), reach, visit };
        for side in [1, 0] {
            let mut pages = Pages::of(ids[side]);
            while let Some(page) = pages.next(&self.database).await? {
                let [old, new] = comparing.jobs([&page.ids; 2], [&[]; 2]).await?;
                // A batch that still runs may add a keyed follow-up.
                let mut pairs = pair(old, new, false, |[old, _]| {
                    statuses[usize::from(old.is_some())].pending > 0
                });
                pairs.retain(|it| side == 1 || it.jobs[1].is_none());
                if comparing.descend(pairs).await?.is_break() {
                    return Ok((comparing.counts, false));
                }
            }
        }
        // The diff of a batch that was forgotten meanwhile must not pass for complete.
        match [old.id().await?, self.id().await?] == ids {
            true => Ok((comparing.counts, true)),
            false => Err(Error::new(ErrorKind::NotFound, "a batch was forgotten meanwhile")),
        }
    }
}

/// As [`Batch::diff`], but it looks at `reach` jobs at most, and returns whether those were all.
pub async fn diff_some(
    new: &Batch,
    old: &str,
    queue: Option<&QueueName>,
    reach: u64,
    visit: impl FnMut(&Difference) -> ControlFlow<()>,
) -> Result<(DiffCounts, bool), Error> {
    new.diff_within(old, queue, reach, visit).await
}

impl<V: FnMut(&Difference) -> ControlFlow<()>> Comparing<'_, V> {
    async fn jobs(&self, ids: [&[Uuid]; 2], parents: [&[Uuid]; 2]) -> Result<[Vec<Job>; 2], Error> {
        let read = |side: usize| {
            self.batch
                .database
                .all(sql!("diff/jobs").bind(self.ids[side].0).bind(ids[side]).bind(parents[side]))
        };
        tokio::try_join!(read(0), read(1)).map(Into::into)
    }

    async fn descend(&mut self, mut pairs: Vec<Pair>) -> Result<ControlFlow<()>, Error> {
        while !pairs.is_empty() {
            let parents = pairs.split_off(pairs.len().saturating_sub(PARENTS_AT_ONCE));
            let Some(reach) = self.reach.checked_sub(parents.len() as u64) else {
                return Ok(ControlFlow::Break(()));
            };
            self.reach = reach;
            if self.compare(&parents).await?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            let [old, new] = ids_of(parents.iter());
            let mut children = self.jobs([&[]; 2], [&old, &new]).await?.map(|jobs| {
                let mut by_parent: HashMap<_, Vec<Job>> = HashMap::new();
                jobs.into_iter().for_each(|job| by_parent.entry(job.parent).or_default().push(job));
                by_parent
            });
            for parent in &parents {
                let [old, new] = [0, 1].map(|side| {
                    parent.jobs[side].as_ref().and_then(|it| children[side].remove(&Some(it.id)))
                });
                pairs.extend(pair(old.unwrap_or_default(), new.unwrap_or_default(), true, |_| {
                    parent.is_pending()
                }));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn compare(&mut self, pairs: &[Pair]) -> Result<ControlFlow<()>, Error> {
        let mut unlike = Vec::new();
        for pair in pairs {
            match &pair.jobs {
                jobs if self.queue.is_some_and(|queue| {
                    jobs.iter().flatten().all(|it| it.queue != queue.as_str())
                }) => {}
                _ if pair.is_pending() => self.counts.pending += 1,
                [Some(old), Some(new)]
                    if (&old.state, &old.digest) == (&new.state, &new.digest) =>
                {
                    self.counts.same += 1
                }
                _ => unlike.push(pair),
            }
        }
        for pairs in unlike.chunks(OUTCOMES_AT_ONCE) {
            let ids = ids_of(pairs.iter().copied());
            let read = |side: usize| {
                self.batch
                    .database
                    .all::<Outcome>(sql!("diff/outcomes").bind(self.ids[side].0).bind(&ids[side]))
            };
            let outcomes: [_; 2] = tokio::try_join!(read(0), read(1))?.into();
            let mut outcomes = outcomes
                .map(|all| all.into_iter().map(|it| (it.body.id(), it)).collect::<HashMap<_, _>>());
            for pair in pairs {
                let own = [0, 1]
                    .map(|side| outcomes[side].remove(&id_from_uuid(pair.jobs[side].as_ref()?.id)));
                let Some(difference) = difference(pair, own) else {
                    self.counts.same += 1;
                    continue;
                };
                *match difference.change {
                    Change::Changed => &mut self.counts.changed,
                    Change::New => &mut self.counts.new,
                    Change::Missing => &mut self.counts.missing,
                } += 1;
                if (self.visit)(&difference).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn ids_of<'a>(pairs: impl Iterator<Item = &'a Pair> + Clone) -> [Vec<Uuid>; 2] {
    [0, 1].map(|side| pairs.clone().filter_map(|it| Some(it.jobs[side].as_ref()?.id)).collect())
}

/// `None` if the results are only spelt differently.
fn difference(pair: &Pair, [old, new]: [Option<Outcome>; 2]) -> Option<Difference> {
    let ([old_state, new_state], job) = (pair.states(), pair.jobs.iter().flatten().last()?);
    let envelope = &new.as_ref().or(old.as_ref())?.body;
    let (id, payload, error) =
        (envelope.id(), envelope.payload().ok()?, new.as_ref().and_then(|it| it.error.clone()));
    let [old, new] = [old, new].map(|it| it.and_then(|it| it.result).unwrap_or_default());
    let (change, fields) = match (old_state, new_state) {
        (None, _) => (Change::New, Vec::new()),
        (_, None) => (Change::Missing, Vec::new()),
        _ => (Change::Changed, field_changes(&old, &new)),
    };
    let differs = old_state != new_state || !fields.is_empty();
    differs.then(|| Difference {
        id,
        queue: job.queue.clone(),
        change,
        payload,
        old,
        new,
        old_state,
        new_state,
        error,
        fields,
    })
}
