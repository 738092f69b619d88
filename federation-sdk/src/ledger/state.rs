//! A job's states, and every transition between them.
//!
//! ```text
//!   scheduled ─┐                                      ┌─▶ done
//!              ├─▶ ready ─────▶ queued ─────▶ running ┼─▶ dead ─▶ ready
//!     waiting ─┘     ▲            │ └─▶ sent    │     └─▶ cancelled
//!                    └────────────┴─────────────┘
//! ```
//!
//! No statement outside `sql/state/` writes a job's state, apart from the two functions that
//! applications call: `federation.enqueue` adds a row, and `federation.cancel` cancels one.

use crate::postgres::{Column, Query, named};

named! {
    /// The column `jobs.state`. The first five are pending.
    pub(super) enum State {
        /// It waits for its time: a delay, a retry or a sleep. A signal brings that time forward.
        Scheduled = "scheduled",
        /// It is a last step, and waits for other jobs.
        Waiting = "waiting",
        /// It waits for its turn.
        Ready = "ready",
        /// Its ticket is in the broker.
        Queued = "queued",
        /// A run has claimed it, and holds a lease.
        Running = "running",
        Done = "done",
        Dead = "dead",
        Cancelled = "cancelled",
        /// It was handed off as a plain job, to a consumer that knows no ledger.
        Sent = "sent",
    }
}

impl State {
    pub(super) fn is_pending(self) -> bool {
        !matches!(self, Self::Done | Self::Dead | Self::Cancelled | Self::Sent)
    }
}

/// Every change of a job's state.
#[derive(Debug, Clone, Copy)]
pub(super) enum Transition {
    /// Nothing → ready, scheduled or waiting. A submit, a follow-up or a join adds rows.
    Add,
    /// Nothing → ready, scheduled, waiting or done. A rerun copies rows.
    Copy,
    /// Scheduled → ready, for the records that a pilot draws.
    DrawPilot,
    /// Scheduled → ready, for the other records when the pilot ends.
    EndPilot,
    /// Scheduled → ready, when its time has come.
    ComeDue,
    /// Scheduled → ready, when an operator ends the wait for a retry.
    RetryNow,
    /// Waiting → ready, scheduled or cancelled, when the jobs that it waits for have ended.
    EndJoin,
    /// Scheduled, ready or queued → waiting, for a batch's last step when the batch has changed.
    ReopenJoin,
    /// Ready → queued, in a new epoch. The feeder then publishes the ticket.
    Send,
    /// Queued → ready if the broker did not take the ticket, → dead if it is too large for the
    /// broker, or → sent after a hand-off.
    EndSend,
    /// Queued → ready or sent, for a hand-off that no relay finished.
    EndHandOff,
    /// Queued → running, for the ticket of the row's epoch.
    Claim,
    /// Queued → ready, waiting or cancelled, when a ticket finds that its job must not start.
    TakeBack,
    /// Queued → ready when the ticket is lost, or → dead when it is lost for the third time.
    Resend,
    /// Running → running. Also queued → running, if a crash of Postgres has lost the claim.
    Renew,
    /// Running → done, dead, cancelled, scheduled or ready, by the run's outcome. A success that
    /// comes after its lease has lapsed still makes the job done.
    Complete,
    /// Running → ready or cancelled, when the lease has lapsed. That counts as a crash.
    EndLapsed,
    /// Dead or sent → ready, by a replay. Also pending → ready, by an edit, and dead → cancelled
    /// if a cancel has marked it.
    Restart,
    /// Pending → cancelled, for the descendants of a cancelled job.
    PassDownCancels,
    /// Pending → cancelled, for the jobs of a list.
    CancelListed,
    /// Pending → cancelled, for the jobs of a cancelled batch.
    CancelBatchRows,
    /// Pending or dead → cancelled, for what a failed run asked for and the next run did not.
    Withdraw,
}

impl Transition {
    pub(super) fn statement(self) -> Query {
        match self {
            Self::Add => sql!("state/add"),
            Self::Copy => sql!("state/copy"),
            Self::DrawPilot => sql!("state/draw_pilot"),
            Self::EndPilot => sql!("state/end_pilot"),
            Self::ComeDue => sql!("state/come_due"),
            Self::RetryNow => sql!("state/retry_now"),
            Self::CancelListed => sql!("state/cancel_listed"),
            Self::EndJoin => sql!("state/end_join"),
            Self::ReopenJoin => sql!("state/reopen_join"),
            Self::Send => sql!("state/send"),
            Self::EndSend => sql!("state/end_send"),
            Self::EndHandOff => sql!("state/end_hand_off"),
            Self::Claim => sql!("state/claim"),
            Self::TakeBack => sql!("state/take_back"),
            Self::Resend => sql!("state/resend"),
            Self::Renew => sql!("state/renew"),
            Self::Complete => sql!("state/complete"),
            Self::EndLapsed => sql!("state/end_lapsed"),
            Self::Restart => sql!("state/restart"),
            Self::PassDownCancels => sql!("state/pass_down_cancels"),
            Self::CancelBatchRows => sql!("state/cancel_batch_rows"),
            Self::Withdraw => sql!("state/withdraw"),
        }
    }
}

/// A batch's row. Unlike its name, it is not given to another batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BatchId(pub i64);

impl BatchId {
    /// The reserved batch whose rows are the tracked jobs.
    pub(super) const TRACKED: Self = Self(0);
    /// Where plain jobs, which have no rows, keep their steps.
    pub(super) const PLAIN: Self = Self(-1);
}

impl Column for BatchId {
    type Stored = i64;

    fn from_stored(id: i64) -> Result<Self, sqlx::error::BoxDynError> {
        Ok(Self(id))
    }
}
