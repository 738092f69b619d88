//! The jobs of one action, and what has become of each.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use federation_sdk::JobId;
use serde::Serialize;

use crate::ops::dlq::snapshot::{Death, Entry};

/// How many jobs that died again are named.
const SAMPLES: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// It is still in the dead-letter queue.
    Left,
    /// A pass has it in hand.
    Taken,
    /// It was not in the dead-letter queue any more.
    Gone,
    /// It could not be sent, and stays.
    Kept,
    Purged,
    /// It was sent, and the ledger is expected to say how it ends.
    InLedger,
    /// It was sent, and only the broker's queues can show how it ends.
    InBroker,
    Succeeded,
    /// Its queue ran empty, and it did not come back.
    Inferred,
    DiedAgain,
    Cancelled,
    /// It was sent, and the watch ended first.
    Unknown,
}

/// `total` is `left + gone + kept + purged + sent`, and `sent` is the sum of the rest.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub total: usize,
    pub left: usize,
    pub gone: usize,
    pub kept: usize,
    pub purged: usize,
    pub sent: usize,
    pub pending: usize,
    /// The ledger says that they are done.
    pub succeeded: usize,
    /// They have no row in the ledger. Their queues ran empty, and they did not die again.
    pub inferred: usize,
    pub died_again: usize,
    pub cancelled: usize,
    pub unknown: usize,
}

impl Counts {
    pub fn successes(&self) -> usize {
        self.succeeded + self.inferred
    }
}

pub(super) struct Target {
    pub death: Death,
    pub batch: Option<Arc<String>>,
    /// A moment before it was sent.
    pub taken_at: Instant,
    cause: Option<u16>,
    fate: Fate,
}

pub(super) struct Targets {
    /// Sorted by death. It is emptied when the action ends.
    jobs: Vec<Target>,
    /// How many jobs have each fate.
    tally: [usize; Fate::Unknown as usize + 1],
    /// How many more jobs of each cause the pass under way may take.
    quotas: BTreeMap<Option<u16>, usize>,
    /// Where jobs were sent.
    pub queues: BTreeSet<String>,
    pub died_again: Vec<JobId>,
}

impl Targets {
    pub(super) fn new<'a>(entries: impl Iterator<Item = &'a Entry>) -> Self {
        let (taken_at, fate) = (Instant::now(), Fate::Left);
        let target = |it: &Entry| Target {
            death: it.death,
            batch: it.batch.clone(),
            taken_at,
            cause: it.cause,
            fate,
        };
        let mut jobs: Vec<_> = entries.map(target).collect();
        jobs.shrink_to_fit();
        let tally = std::array::from_fn(|at| if at == fate as usize { jobs.len() } else { 0 });
        Self {
            jobs,
            tally,
            quotas: BTreeMap::new(),
            queues: BTreeSet::new(),
            died_again: Vec::new(),
        }
    }

    pub(super) fn count(&self, fate: Fate) -> usize {
        self.tally[fate as usize]
    }

    pub(super) fn counts(&self) -> Counts {
        let [left, taken, gone, kept, purged, sent @ ..] = self.tally;
        let [in_ledger, in_broker, succeeded, inferred, died_again, cancelled, unknown] = sent;
        Counts {
            total: self.tally.iter().sum(),
            left: left + taken,
            gone,
            kept,
            purged,
            sent: sent.iter().sum(),
            pending: in_ledger + in_broker,
            succeeded,
            inferred,
            died_again,
            cancelled,
            unknown,
        }
    }

    pub(super) fn get(&self, at: usize) -> &Target {
        &self.jobs[at]
    }

    /// The indexes of the jobs with this fate.
    pub(super) fn with(&self, fate: Fate) -> Vec<usize> {
        (0..self.jobs.len()).filter(|at| self.jobs[*at].fate == fate).collect()
    }

    /// A queue can hold one death twice, and each copy is a target of its own.
    pub(super) fn find(&self, death: Death, fate: Fate) -> Option<usize> {
        let first = self.jobs.partition_point(|job| job.death < death);
        let mut copies = self.jobs[first..].iter().take_while(|job| job.death == death);
        copies.position(|job| job.fate == fate).map(|at| first + at)
    }

    /// Sets the next pass's quotas, and returns their sum. A sample takes from each cause in
    /// turn, the largest first, so that one mended cause does not vouch for the others.
    pub(super) fn plan_pass(&mut self, sample: Option<usize>) -> usize {
        self.quotas.clear();
        for job in self.jobs.iter().filter(|job| job.fate == Fate::Left) {
            *self.quotas.entry(job.cause).or_default() += 1;
        }
        if let Some(size) = sample {
            let Counts { sent, kept, .. } = self.counts();
            let turns = std::mem::take(&mut self.quotas).into_iter().flat_map(|(cause, jobs)| {
                (0..jobs.min(size)).map(move |turn| (turn, Reverse(jobs), cause))
            });
            for (.., cause) in
                BTreeSet::from_iter(turns).iter().take(size.saturating_sub(sent + kept))
            {
                *self.quotas.entry(*cause).or_default() += 1;
            }
        }
        self.quotas.values().sum()
    }

    /// The job with this death, if it is left and within its cause's quota.
    pub(super) fn pick(&mut self, death: Death) -> Option<usize> {
        let at = self.find(death, Fate::Left)?;
        let quota = self.quotas.get_mut(&self.jobs[at].cause)?;
        *quota = quota.checked_sub(1)?;
        Some(at)
    }

    /// After a whole pass, a cause whose quota is not filled has no more jobs in the queue.
    pub(super) fn give_up_on_missing(&mut self) {
        for at in self.with(Fate::Left) {
            if self.quotas.get(&self.jobs[at].cause) > Some(&0) {
                self.set(at, Fate::Gone);
            }
        }
    }

    pub(super) fn set(&mut self, at: usize, fate: Fate) {
        let job = &mut self.jobs[at];
        self.tally[job.fate as usize] -= 1;
        self.tally[fate as usize] += 1;
        job.fate = fate;
        if fate == Fate::Taken {
            job.taken_at = Instant::now();
        } else if fate == Fate::DiedAgain && self.died_again.len() < SAMPLES {
            self.died_again.push(job.death.id);
        }
    }

    pub(super) fn set_all(&mut self, from: Fate, to: Fate) {
        self.with(from).into_iter().for_each(|at| self.set(at, to));
    }

    /// Gives up on the jobs that have not ended, and keeps only the counts.
    pub(super) fn close(&mut self) {
        self.set_all(Fate::InLedger, Fate::Unknown);
        self.set_all(Fate::InBroker, Fate::Unknown);
        self.jobs = Vec::new();
    }
}
