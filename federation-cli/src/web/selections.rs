//! The jobs that a question has counted. The answer acts on those, and on none that matches later.

use std::{collections::VecDeque, sync::Arc};

use federation_sdk::{JobId, admin::Selection};
use parking_lot::Mutex;

use crate::ops::fresh_id;

/// The oldest questions are dropped once the others have so many jobs, or are so many.
const MAX_JOBS: u64 = 2_000_000;
const MAX_QUESTIONS: usize = 100;

/// The newest is first.
#[derive(Default)]
pub struct Selections(Mutex<VecDeque<(JobId, Arc<Selection>)>>);

impl Selections {
    pub fn keep(&self, selection: Selection) -> JobId {
        let (mut all, id, mut jobs) = (self.0.lock(), fresh_id(), selection.count());
        all.truncate(MAX_QUESTIONS);
        all.retain(|(_, it)| {
            jobs += it.count();
            jobs <= MAX_JOBS
        });
        all.push_front((id, selection.into()));
        id
    }

    /// Each is given once, so a repeated answer does nothing.
    pub fn take(&self, id: JobId) -> Option<Arc<Selection>> {
        let mut all = self.0.lock();
        let at = all.iter().position(|(known, _)| *known == id)?;
        all.remove(at).map(|(_, selection)| selection)
    }
}
