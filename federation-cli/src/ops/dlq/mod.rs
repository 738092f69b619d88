//! A domain's dead jobs: select, browse, group, replay and purge them.
//! Each of these is one pass over the dead-letter queue, by the SDK's [`DeadLetters`].

mod edit;
mod groups;
mod purge;
mod replay;
mod selection;

pub use edit::{Assignment, FieldChanges};
#[cfg(doc)]
use federation_sdk::DeadLetters;
pub use groups::{Groups, MAX_GROUPS, group};
pub use purge::{Counted, count, purge};
pub use replay::{ReplayProgress, Replayed, dry_run, record_replay, replay};
pub use selection::{Selection, browse};
