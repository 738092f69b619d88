//! A domain's dead jobs: select, browse, group, replay and purge them.
//! Each of these is one pass over the dead-letter queue, by the SDK's [`DeadLetters`].
//! A server shares [`Snapshots`] of the queues among its viewers, and runs [`Actions`] on them.

mod actions;
mod details;
mod edit;
mod groups;
mod map;
mod purge;
mod replay;
mod selection;
mod snapshot;
mod snapshots;

pub use actions::{Actions, Order, Signal, Task};
pub use edit::{Assignment, FieldChanges};
#[cfg(doc)]
use federation_sdk::DeadLetters;
pub use groups::{Groups, MAX_GROUPS, group};
pub use purge::{Counted, count, purge, record_purge};
pub use replay::{ReplayProgress, Replayed, dry_run, record_replay, replay};
pub use selection::{Selection, browse};
pub use snapshot::{Filter, Listed, Snapshot};
pub use snapshots::{Snapshots, View};

pub use map::{Map, MapChanges};
