//! What the end-to-end tests, the chaos run and the benchmark share: private
//! brokers, a proxy that misbehaves, and a handler that does as its job says.
#![allow(missing_docs, clippy::unwrap_used)]

mod broker;
mod certificates;
pub mod chaos;
mod database;
mod drill;
mod fleet;
mod language;
pub mod ordeal;
mod pgbouncer;
pub mod pipeline;
mod process;
mod provider;
mod proxy;
mod site;
pub mod tracked;
mod worker;

use std::time::{Duration, Instant};

pub use broker::{Broker, http};
pub use certificates::Certificates;
pub use database::Database;
pub use drill::{Act, Drill, Journal, Line, Mark, QUEUE, Stepped};
pub use language::Language;
pub use pgbouncer::pgbouncer;
pub use process::{Process, Ran, binary, project_file};
pub use provider::{Call, Charge, PRICE, Provider, Quota};
pub use proxy::{Flow, Proxy};
pub use site::{Queues, Site};
pub use worker::{Running, Seen};

/// Waits for a condition. The deadline is only there to end a test that would hang.
pub async fn until(what: &str, holds: impl AsyncFnMut() -> bool) {
    until_within(Duration::from_secs(120), what, holds).await;
}

pub async fn until_within(patience: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < patience, "gave up waiting until {what}");
        tokio::time::sleep(
            (began.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_millis(250)),
        )
        .await;
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Compiles the README's examples.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

/// Compiles the documented pipeline.
#[cfg(doctest)]
#[doc = include_str!("../../docs/pipelines.md")]
struct Pipelines;

/// Compiles the guide to steps.
#[cfg(doctest)]
#[doc = include_str!("../../docs/steps.md")]
struct Steps;

/// Compiles the guide to limits.
#[cfg(doctest)]
#[doc = include_str!("../../docs/limits.md")]
struct Limits;
