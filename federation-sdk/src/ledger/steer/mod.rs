//! What an operator changes: a batch's pause, limits and cancel, replays and edits, and deletions.

mod controls;
mod finish;
mod forget;
mod listed;
mod prune;
mod restart;

pub(crate) use self::controls::recall_tickets;
pub use self::{finish::Finished, restart::Republisher};
pub(super) use self::{
    prune::prune,
    restart::{Restart, RestartAnswer, remove_old_copies, restart, restart_one},
};
