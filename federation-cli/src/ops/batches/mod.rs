//! Submits, follows and steers batches, and reads their results.

mod controls;
mod monitor;
mod report;
mod results;
mod submit;

pub use controls::{Limits, cancel, forget, open, pause, rerun, resume};
pub use federation_sdk::internal::Tally;
pub use monitor::Monitor;
pub use report::{BatchReport, BatchState, BatchSummary, Stall, list, report, timeline, wait};
pub use results::{ResultTable, results};
pub use submit::{Submission, submit};
