//! `fedctl ui`, over HTTP and in a real browser.

mod batches;
mod dashboard;
mod dead;
mod dead_api;
mod fleet;
mod forms;
mod guards;
mod jobs;
mod lists;
mod outages;
mod producers;
mod schedules;
mod stalls;
mod steps;
mod tab;
mod truth;

use dashboard::Ui;
