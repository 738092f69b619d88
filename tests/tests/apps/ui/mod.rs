//! `fedctl ui`, over HTTP and in a real browser.

mod batches;
mod dashboard;
mod dead;
mod dead_api;
mod fleet;
mod guards;
mod jobs;
mod outages;
mod producers;
mod schedules;
mod tab;

use dashboard::Ui;
