//! OpenTelemetry: keeps a publish, its job's attempts and their follow-ups in one
//! trace, and exports the spans.

use std::{collections::HashMap, time::Duration};

use federation_core::{JobId, Outcome, QueueName};
use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TracerProvider},
};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing::{Span, Subscriber, level_filters::LevelFilter};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::Targets, registry::LookupSpan};

use super::TraceContext;
use crate::{error::Error, process::identity};

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// The attribute that marks a span as a publish (`send`) or a job (`process`).
const OPERATION_TYPE: &str = "messaging.operation.type";

/// The headers that make `span` a job's parent. `None` unless spans are exported.
pub(crate) fn trace_context(span: &Span) -> Option<TraceContext> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    let parent = headers.remove(TRACEPARENT)?;
    Some(TraceContext { parent, state: headers.remove(TRACESTATE).filter(|it| !it.is_empty()) })
}

/// A span for a publish, and the headers that make it the job's parent.
pub(crate) fn publishing(id: JobId, queue: &QueueName) -> (Span, Option<TraceContext>) {
    let span = tracing::info_span!("publish", %id, %queue, otel.kind = "producer");
    let trace = trace_context(&span).inspect(|_| span.set_attribute(OPERATION_TYPE, "send"));
    (span, trace)
}

/// Puts a job's span in its producer's trace. A job that came without one
/// starts a trace, which its retries then keep.
pub(crate) fn running(span: &Span, trace: &mut Option<TraceContext>) {
    span.set_attribute(OPERATION_TYPE, "process");
    match trace.clone() {
        Some(TraceContext { parent, state }) => {
            let mut headers = HashMap::from([(TRACEPARENT.to_owned(), parent)]);
            headers.extend(state.map(|state| (TRACESTATE.to_owned(), state)));
            // Setting the parent fails only when no layer exports spans.
            let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
        }
        None => *trace = trace_context(span),
    }
}

/// Records the outcome on the current job's span.
pub(crate) fn ended(outcome: &Outcome) {
    let span = Span::current();
    span.set_attribute("outcome", outcome.name());
    if let Some(error) = outcome.error() {
        span.set_status(Status::error(error.to_owned()));
    }
}

/// The export of spans by OTLP. Dropping it sends the spans that are still buffered.
#[derive(Debug)]
pub(crate) struct Export(SdkTracerProvider);

impl Export {
    /// `None` unless the standard variables name a collector.
    pub(crate) fn from_env() -> Result<Option<Self>, Error> {
        let get = |name: &str| std::env::var(name).unwrap_or_default().to_lowercase();
        let endpoints =
            get("OTEL_EXPORTER_OTLP_ENDPOINT") + &get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
        if endpoints.is_empty()
            || get("OTEL_SDK_DISABLED") == "true"
            || get("OTEL_TRACES_EXPORTER") == "none"
        {
            return Ok(None);
        }
        let chosen = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]
            .into_iter()
            .map(|name| (name, get(name)))
            .find(|(_, value)| !value.is_empty());
        let protocol = match chosen {
            Some((_, value)) if value.trim() == "http/json" => Protocol::HttpJson,
            Some((name, value)) if value.trim() == "grpc" => {
                return Err(Error::config(format!("{name} must be http/protobuf or http/json")));
            }
            // This is the specification's default. The library's own would be JSON.
            _ => Protocol::HttpBinary,
        };
        crate::config::choose_tls_provider();
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http();
        let exporter = exporter.with_protocol(protocol).build().map_err(|error| {
            Error::config(format!(
                "cannot export traces: {}",
                federation_core::internal::describe(&error)
            ))
        })?;
        let mut resource = Resource::builder();
        if get("OTEL_SERVICE_NAME").is_empty()
            && !get("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=")
        {
            resource = resource.with_service_name(&**identity::PROGRAM);
        }
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(MessagingConventions(exporter))
            .with_resource(resource.build());
        Ok(Some(Self(provider.build())))
    }

    /// The layer has its own filter, so that a strict `RUST_LOG` removes no span from a trace.
    pub(crate) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let filter =
            Targets::new().with_default(LevelFilter::INFO).with_target("lapin", LevelFilter::OFF);
        tracing_opentelemetry::layer().with_tracer(self.0.tracer("federation")).with_filter(filter)
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// Completes our spans as OpenTelemetry's messaging conventions ask, on their way out.
///
/// `tracing` can set a span's kind only through a field, and every field of a
/// job's span would be repeated in each line of the log.
#[derive(Debug)]
struct MessagingConventions(opentelemetry_otlp::SpanExporter);

impl SpanExporter for MessagingConventions {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        batch.iter_mut().for_each(add_messaging_attributes);
        self.0.export(batch).await
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

fn add_messaging_attributes(span: &mut SpanData) {
    let get = |key: &str| {
        span.attributes.iter().find(|it| it.key.as_str() == key).map(|it| it.value.clone())
    };
    let operation = get(OPERATION_TYPE);
    let (kind, operation_name) =
        match (&*span.name, operation.as_ref().map(|it| it.as_str()).as_deref()) {
            ("job", Some("process")) => (SpanKind::Consumer, "process"),
            ("publish", Some("send")) => (SpanKind::Producer, "publish"),
            _ => return,
        };
    let attributes = [
        ("messaging.system", Some("rabbitmq".into())),
        ("messaging.operation.name", Some(operation_name.into())),
        ("messaging.destination.name", get("queue")),
        ("messaging.message.id", get("id")),
    ];
    span.span_kind = kind;
    let present =
        attributes.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?)));
    span.attributes.extend(present);
}
