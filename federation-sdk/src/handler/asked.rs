//! What a run has asked for so far, from which its follow-ups get their names.

use std::collections::HashMap;

use federation_core::{JobId, internal::canonical};
use uuid::Uuid;

/// What a run has asked for so far.
#[derive(Default)]
pub(super) struct Asked {
    /// A digest of the latest checkpoint. A run that resumes there skips what came before, so what
    /// it asks for next is new, even if it looks the same.
    pub(super) checkpoint: Option<Uuid>,
    pub(super) counts: HashMap<Uuid, usize>,
    /// A digest of the payload under each key.
    pub(super) keyed: HashMap<JobId, Uuid>,
    /// Whether it has looked for a checkpoint, and so may have skipped sleeps.
    pub(super) may_have_resumed: bool,
    /// For each name, the number of the latest sleep, and the checkpoint at that time.
    sleeps: HashMap<String, (usize, Option<Uuid>)>,
}

impl Asked {
    pub(super) fn pass_checkpoint(&mut self, json: &str) {
        self.checkpoint = Some(digest(&canonical(json)));
    }

    /// Numbers a sleep among those of its name, and says whether the numbers begin anew. They do
    /// after a checkpoint, since a run that resumes there counts from the start.
    pub(super) fn next_sleep(&mut self, name: &str) -> (usize, bool) {
        let next = match self.sleeps.get(name) {
            None => (0, false),
            Some((_, checkpoint)) if self.may_have_resumed && *checkpoint != self.checkpoint => {
                (0, true)
            }
            Some((number, _)) => (number + 1, false),
        };
        self.sleeps.insert(name.to_owned(), (next.0, self.checkpoint));
        next
    }

    /// How many requests of this name the run has made before.
    pub(super) fn count(&mut self, name: &str) -> usize {
        *self.counts.entry(digest(name)).and_modify(|count| *count += 1).or_default()
    }
}

pub(super) fn digest(text: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes())
}
