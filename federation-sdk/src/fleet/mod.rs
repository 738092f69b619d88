//! What the workers of a fleet share through Postgres, apart from jobs: their reports,
//! pauses, outages and rate limits, and the record of what operators did.
//! `specs/fleet.md` has the protocol.
//!
//! A worker sees it as a [`Participant`] with [`Holds`], which need no feature.
//! It may use `postgres`, `process` and `config`.
#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

mod hold;
mod hold_state;
mod membership;
mod participant;
mod report;
mod suspects;

#[cfg(feature = "postgres")]
mod activity;
#[cfg(feature = "postgres")]
mod exchange;
#[cfg(feature = "postgres")]
mod outages;
#[cfg(feature = "postgres")]
mod pauses;
#[cfg(feature = "postgres")]
mod records;
#[cfg(feature = "postgres")]
mod reporter;
#[cfg(feature = "postgres")]
mod roster;
#[cfg(feature = "postgres")]
mod sessions;
#[cfg(feature = "postgres")]
mod snapshot;

pub(crate) use hold::{EMPTY_QUEUE_WAIT, Holds};
pub(crate) use hold_state::{Gate, SlotId};
pub(crate) use membership::Membership;
pub(crate) use participant::{Participant, PauseOrder};
#[cfg(feature = "postgres")]
pub(crate) use report::ProcessReport;
pub use report::{JobReport, LastRun, QueueReport};
#[cfg(feature = "postgres")]
pub use {
    activity::{Activity, NewActivity},
    pauses::{Pause, Resume, Scope},
    records::FleetRecords,
    roster::ReportedWorker,
    snapshot::{FleetSnapshot, QueueSummary},
};
