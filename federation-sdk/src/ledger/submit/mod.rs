//! What adds jobs to the ledger: a batch's submit, a rerun, an enqueue, a follow-up and a join.

mod chunks;
mod enqueue;
mod follow_up;
mod insert;
mod join;
pub(super) mod last_step;
mod manifest;
mod options;
mod record_keys;
mod rerun;

pub use self::{chunks::Submitted, enqueue::Enqueued, manifest::Manifest, options::EnqueueOptions};
pub(super) use self::{
    enqueue::enqueue_all,
    follow_up::add_follow_up,
    insert::{Parent, interrupted, milliseconds},
    join::{add_join, settle_joins},
};
