//! Counts the jobs that a chaos run lost or duplicated.

use std::{collections::HashSet, fmt};

use federation_sdk::JobId;

#[derive(Debug)]
pub struct Audit {
    pub confirmed: usize,
    pub done: usize,
    pub dead: usize,
    pub lost: Vec<JobId>,
    /// How many extra times jobs ended as done or dead, beyond once each.
    pub duplicated: usize,
    /// The most duplicates that the faults can account for.
    pub explained: usize,
}

impl Audit {
    /// `done` is the handlers' own record, and `dead` is what the DLQ holds.
    pub fn of(
        confirmed: &HashSet<JobId>,
        done: Vec<JobId>,
        dead: Vec<JobId>,
        explained: usize,
    ) -> Self {
        let endings = done.len() + dead.len();
        let done: HashSet<_> = done.into_iter().collect();
        let ended: HashSet<_> = done.iter().copied().chain(dead).collect();
        Self {
            confirmed: confirmed.len(),
            done: done.len(),
            dead: ended.len() - done.len(),
            lost: confirmed.difference(&ended).copied().collect(),
            duplicated: endings - ended.len(),
            explained,
        }
    }

    pub fn passes(&self) -> bool {
        self.lost.is_empty() && self.duplicated <= self.explained
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { confirmed, done, dead, lost, duplicated, explained } = self;
        write!(
            f,
            "confirmed {confirmed}, done {done}, dead {dead}, lost {}, duplicated {duplicated} \
             (the faults explain up to {explained})",
            lost.len()
        )?;
        lost.iter().take(10).try_for_each(|id| write!(f, "\nlost: {id}"))
    }
}
