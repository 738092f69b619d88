//! `fedctl ui`, over HTTP and in a real browser.

mod dashboard;
mod dead;
mod dead_api;
mod jobs;
mod schedules;
mod tab;

use dashboard::Ui;
