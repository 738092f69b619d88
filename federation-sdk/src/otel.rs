//! Carries one trace from producer to retry to follow-up, and exports it.

use std::collections::HashMap;

use federation_core::{JobId, Outcome, QueueName};
use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{Status, TracerProvider},
};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Span, Subscriber, level_filters::LevelFilter};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::Targets, registry::LookupSpan};

use crate::{
    Error, identity,
    stamp::{Stamp, TraceContext},
};

const HEADER: &str = "traceparent";

fn trace_context(span: &Span) -> Option<TraceContext> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove(HEADER).map(|parent| TraceContext { parent, state: None })
}

/// A span for a publish, and the header that makes it the job's parent.
pub(crate) fn publishing(id: JobId, queue: &QueueName) -> (Span, Option<TraceContext>) {
    let span = tracing::info_span!("publish", %id, %queue, otel.kind = "producer");
    let header = trace_context(&span);
    (span, header)
}

/// Puts a job's span in its producer's trace. A job that came without one
/// starts a trace, which its retries then keep.
pub(crate) fn running(span: &Span, mut stamp: Stamp) -> Stamp {
    match &stamp.trace {
        Some(trace) => {
            let carrier = HashMap::from([(HEADER.to_owned(), trace.parent.clone())]);
            // It fails only when no layer exports spans.
            let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
        }
        None => stamp.trace = trace_context(span),
    }
    stamp
}

/// Notes the outcome on the current job's span.
pub(crate) fn ended(outcome: &Outcome) {
    let span = Span::current();
    span.set_attribute("outcome", outcome.name());
    if let Some(error) = outcome.error() {
        span.set_status(Status::error(error.to_owned()));
    }
}

/// Export by OTLP. Dropping it sends what is left.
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
        } else if get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc" {
            return Err(Error::config(
                "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or http/json",
            ));
        }
        crate::tls::choose_tls_provider();
        let exporter = SpanExporter::builder().with_http().build().map_err(|error| {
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
            .with_batch_exporter(exporter)
            .with_resource(resource.build());
        Ok(Some(Self(provider.build())))
    }

    /// It has its own filter, so that a quiet log does not cut a trace.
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
