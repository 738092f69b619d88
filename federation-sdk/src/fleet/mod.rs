//! What the workers of a fleet share through Postgres, apart from jobs: their reports,
//! pauses, outages and rate limits, and the record of what operators did.
//! The tables are in migration 3.
//!
//! A worker sees it as a [`Participant`] with [`Holds`], which need no feature.
//! It may use `postgres`, `process` and `config`.
//!
//! # Reports
//!
//! One task in each process writes its row of `federation.workers` and reads its pauses and
//! outages, in one statement, once a second and whenever it has news. It keeps no session state, so
//! it works through a pooler. If the statement fails, it reads the orders alone.
//!
//! | Choice | Reason |
//! |---|---|
//! | A row's key is random, and each connection to the broker carries a random id of its process in the client property `federation_process`. | Names repeat across containers and restarts. `evict` goes by the id, so it cannot close a namesake's connections. |
//! | The table is unlogged, with one index and a fill factor of 25. | A report waits for no disk, and updates its row within the page. After a crash or a failover the table is empty for a second. |
//! | A report is JSON in ASCII. | Any encoding can store it. |
//! | Silence is counted from Postgres's start at the earliest. | A restart must not make live workers fit for eviction. |
//!
//! # Pauses
//!
//! A pause has an id. A worker lists that id in its report once it has read the pause, and no slot
//! is between its last check of the orders and its handler. `fedctl pause` waits for the id in
//! every report, and for the broker to have no other consumer. A quorum queue counts a cancelled
//! consumer until its job is acked, so the reports' running jobs are taken off the live count.
//! While that count is above 0, `pause` also waits up to 6 s for the management API to describe
//! every connection that was open before.
//!
//! A new worker stores its report first, and takes jobs only on orders that it reads afterwards. So
//! either it sees the pause, or `fedctl pause` sees its row and waits for it.
//!
//! `fedctl pause` does not wait for a process that has not reported for 6 s and has no connection
//! to the broker. Two kinds of worker can escape it: one that is cut off from both servers and
//! regains only the broker, and one that does not report, has no consumer at that moment and is not
//! listed by the management API. `doctor` reports the consumers of a paused queue.
//!
//! # Outages
//!
//! A process always holds on its own evidence. The queue's row in `federation.outages` decides who
//! probes, when all resume, and whether processes that have not failed hold too.
//!
//! | Witnesses | Who holds | The row is deleted by |
//! |---|---|---|
//! | 0 | the processes that failed | their probe's success |
//! | 1 | the processes that failed | any success that began after the row was seen |
//! | 2 | all | any success that began after the hold |
//!
//! - A **witness** is a process whose handler said `unavailable`. The second must be another
//!   process, on another job.
//! - A process is **doubtful** from the time that another's success ends its hold until its own
//!   next success. It is no witness, so workers with a broken route cannot keep holding the fleet.
//! - The first job that fails after a success is a **suspect**, and the row tells the other
//!   processes of it. While no second job fails, a suspect's failure holds nothing, and the job
//!   goes back with a wait as long as it has been failing. A process remembers 16 suspects.
//! - A **turn** to probe is taken by moving the row's `next_probe` 10 s ahead. Only a process with
//!   a free slot asks. One that has failed lets the others go first, and the last prober goes last.
//! - A **success** is any run that ends otherwise than unavailable, handed back or cancelled. A
//!   probe that outlasts both 10 s and twice the time of a failure is one too.
//! - A run that began before a hold, or before its end, changes nothing, unless it asks for a hold
//!   with `unavailable_for`.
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
pub use report::{DueRetry, JobReport, LastRun, QueueReport};
#[cfg(feature = "postgres")]
pub use {
    activity::{Activity, NewActivity},
    pauses::{Pause, Resume, Scope},
    records::FleetRecords,
    roster::ReportedWorker,
    snapshot::{FleetSnapshot, QueueSummary},
};
