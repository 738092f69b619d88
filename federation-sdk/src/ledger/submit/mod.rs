//! What adds jobs to the ledger: a batch's submit, an enqueue, a follow-up and a join.

mod chunks;
mod enqueue;
mod follow_up;
mod insert;
mod join;
pub(super) mod last_step;
mod manifest;
mod options;

pub(super) use self::{
    chunks::KnownJobs,
    follow_up::add_follow_up,
    insert::{Parent, interrupted, milliseconds},
    join::{add_join, settle_joins},
};
pub use self::{
    enqueue::{Enqueued, try_enqueue_all},
    manifest::{Manifest, Submitted},
    options::EnqueueOptions,
};
