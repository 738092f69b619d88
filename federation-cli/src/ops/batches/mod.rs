//! Submits, follows and steers batches, and reads their results.

mod controls;
mod diff;
mod monitor;
mod report;
mod results;
mod submit;

pub use controls::{Limits, cancel, forget, open, pause, replace_limits, rerun, resume};
pub use diff::{Comparison, compare};
pub use federation_sdk::internal::{Spending, Tally, batch_spending, is_ledger_large};
pub use monitor::Monitor;
pub use report::{
    BatchReport, BatchState, BatchSummary, Stall, list, of_concern, report, timeline, wait,
};
pub use results::{ResultTable, results};
pub use submit::{Submission, submit};
