//! `fedctl ui`, over HTTP and in a real browser.

mod dashboard;
mod schedules;
mod tab;

use dashboard::Ui;
