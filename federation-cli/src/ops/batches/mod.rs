//! Submits, follows and steers batches, and reads their results.

mod controls;
mod report;
mod results;
mod submit;

pub use controls::{Limits, cancel, forget, pause, resume};
pub use report::{BatchReport, Stall, causes_json, list, report, wait};
pub use results::{ResultTable, results};
pub use submit::{Submission, submit};
