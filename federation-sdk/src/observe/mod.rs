//! A worker's events, logs, metrics and traces. The other modules report to this one, and
//! it imports none of those that do.
//!
//! It may use `process` and `config`.

mod event;
mod health;
#[cfg(feature = "prometheus")]
mod http;
mod job_logs;
#[cfg(feature = "prometheus")]
pub(crate) mod metrics;
mod observer;
mod telemetry;
#[cfg(feature = "otel")]
pub(crate) mod traces;

pub use event::{Event, JobInfo, StepOutcome};
pub use health::ConnectionState;
#[cfg(feature = "prometheus")]
pub(crate) use health::{Health, Standing};
#[cfg(feature = "prometheus")]
pub use http::serve_http;
pub(crate) use observer::{Callback, Observer};
pub use telemetry::Telemetry;

/// The W3C Trace Context headers, `traceparent` and `tracestate`.
#[derive(Debug, Clone)]
pub(crate) struct TraceContext {
    pub parent: String,
    pub state: Option<String>,
}
