//! What an operator sees: a batch's status and results, and a job's history.

mod backlog;
mod calls;
pub(super) mod children;
mod dead;
mod diff;
mod history;
pub(super) mod job_status;
mod list;
mod outlines;
mod results;
mod spend;
pub(super) mod standings;
pub(super) mod status;
mod timeline;
mod tree;
mod wait;

pub use self::{
    backlog::{
        LedgerBacklog, OpenTransaction, TrackedRetries, blocked_tracked_joins, ledger_backlogs,
        open_transactions, runnable, tracked_retries,
    },
    calls::StepCall,
    dead::DeadBatchJob,
    diff::{Change, DiffCounts, Difference, diff_some},
    history::{
        JobEvent, JobHistory, OpenWait, RunLog, WaitingFor, job_calls, job_histories, job_logs,
        jobs_with_key,
    },
    job_status::JobStatus,
    list::{
        Bounds, JobFilter, JobOrder, ListedJob, ListedState, Selection, is_ledger_large,
        select_some,
    },
    outlines::{BatchOutline, batch_outlines},
    results::{JobOutput, Results},
    spend::{Spending, StepSpend, batch_spending},
    standings::job_standings,
    status::{BatchStatus, Cause, HeldBack, QueueCounts, Quote},
    timeline::{Tally, batch_timeline},
    tree::{Children, Join, cancellable_jobs},
};
