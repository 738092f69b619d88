//! Copies each `tracing` event inside a job's span to that run's log.

use chrono::{SecondsFormat, Utc};
use tracing::{Event, Subscriber};
use tracing_subscriber::{
    Layer,
    fmt::format::{DefaultFields, FormatFields, Writer},
    layer::Context,
    registry::LookupSpan,
};

use crate::process::JobLog;

pub(super) struct JobLogs;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JobLogs {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut spans = context.event_scope(event).into_iter().flatten();
        let Some(log) = spans.find_map(|span| span.extensions().get::<JobLog>().cloned()) else {
            return;
        };
        let time = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
        let mut line = format!("{time} {:>5} ", event.metadata().level());
        if DefaultFields::new().format_fields(Writer::new(&mut line), event).is_ok() {
            log.add((line + "\n").as_bytes());
        }
    }
}
