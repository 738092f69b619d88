//! What an operator sees: a batch's status and results, and a job's history.

mod backlog;
pub(super) mod children;
mod dead;
mod diff;
mod history;
pub(super) mod job_status;
mod outlines;
mod results;
mod spend;
pub(super) mod standings;
pub(super) mod status;
mod timeline;
mod tree;
mod wait;

pub use self::{
    backlog::{LedgerBacklog, OpenTransaction, ledger_backlogs, open_transactions, runnable},
    dead::DeadBatchJob,
    diff::{Change, DiffCounts, Difference},
    history::{
        JobEvent, JobHistory, OpenWait, RunLog, WaitingFor, job_histories, job_logs, jobs_with_key,
    },
    job_status::JobStatus,
    outlines::{BatchOutline, batch_outlines},
    results::{JobOutput, Results},
    spend::StepSpend,
    standings::job_standings,
    status::{BatchStatus, Cause, HeldBack, QueueCounts, Quote},
    timeline::{Tally, batch_timeline},
    tree::{Children, Join, cancellable_jobs},
};
