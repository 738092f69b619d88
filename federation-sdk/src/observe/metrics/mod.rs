//! `/metrics`, `/healthz` and `/readyz`, for all the workers of a process.

mod limits;
mod states;
mod steps;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use federation_core::{QueueName, Reason};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

pub(crate) use self::limits::LimitReading;
use self::states::States;
use super::{Event, Health};
use crate::error::Error;

const MAX_CONNECTIONS: usize = 32;
/// The histograms' buckets span a 5 ms job to a week in the queue.
const BUCKET_SECONDS: [f64; 16] = [
    0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 14_400.0, 86_400.0,
    259_200.0, 604_800.0,
];
const OUTCOMES: [&str; 7] =
    ["done", "retry", "snoozed", "unavailable", "handed_back", "cancelled", "dead"];

/// Label values are not escaped, because no queue name holds a character that needs it.
type Labels = Vec<(&'static str, String)>;

struct Metrics {
    registry: Registry,
    jobs: Family<Labels, Counter>,
    dead: Family<Labels, Counter>,
    run_time: Family<Labels, Histogram>,
    queue_time: Family<Labels, Histogram>,
    publishes: Family<Labels, Counter>,
    reconnects: Family<Labels, Counter>,
    settle_failures: Family<Labels, Counter>,
    states: States,
    steps: steps::StepMetrics,
    limits: limits::LimitMetrics,
    workers: Mutex<Vec<(QueueName, Arc<dyn Health>)>>,
    listening: Mutex<Vec<SocketAddr>>,
}

/// Set when the first worker serves metrics. Until then publishes are not counted,
/// since nobody could scrape the counts.
static METRICS: OnceLock<Metrics> = OnceLock::new();

impl Metrics {
    fn new() -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            to: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            to.register(name, help, metric.clone());
            metric
        }
        let times =
            || Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(BUCKET_SECONDS));
        let mut registry = Registry::with_prefix("federation");
        let to = &mut registry;
        Self {
            jobs: add(to, "jobs", "Runs that ended, by outcome", <_>::default()),
            dead: add(to, "dead_jobs", "Jobs dead-lettered, by reason", <_>::default()),
            run_time: add(to, "job_run_seconds", "How long handlers ran", times()),
            queue_time: add(
                to,
                "job_queue_seconds",
                "Time from a job's creation to its first attempt",
                times(),
            ),
            publishes: add(to, "publishes", "Publishes, by result", <_>::default()),
            reconnects: add(to, "reconnects", "Connections that were opened again", <_>::default()),
            settle_failures: add(
                to,
                "settle_failures",
                "Outcomes that could not be stored yet",
                <_>::default(),
            ),
            states: States::new(to),
            steps: steps::StepMetrics::new(to),
            limits: limits::LimitMetrics::new(to),
            registry,
            workers: <_>::default(),
            listening: <_>::default(),
        }
    }

    fn scrape(&self) -> impl IntoResponse + use<> {
        let workers = self.workers.lock();
        self.states.update(&workers);
        self.limits.update();
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    }

    fn readiness(&self) -> (StatusCode, &'static str) {
        let workers = self.workers.lock();
        match !workers.is_empty() && workers.iter().all(|(_, worker)| worker.is_ready()) {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        }
    }

    /// Starts the server, unless it already listens there. Call this on the SDK's thread,
    /// so that a handler that blocks cannot delay a probe.
    fn listen(&'static self, address: SocketAddr) -> std::io::Result<()> {
        let mut listening = self.listening.lock();
        if listening.contains(&address) {
            return Ok(());
        }
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let routes = Router::new()
            .route("/metrics", get(async || self.scrape()))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async || self.readiness()));
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::spawn(super::serve_http(listener, routes, MAX_CONNECTIONS, std::future::pending()));
        listening.push(address);
        Ok(())
    }
}

fn labels<const N: usize>(queue: &impl ToString, more: [(&'static str, &str); N]) -> Labels {
    let more = more.map(|(name, value)| (name, value.to_owned()));
    [("queue", queue.to_string())].into_iter().chain(more).collect()
}

/// Keeps a worker in the metrics and in the readiness check, until it is dropped.
pub(crate) struct Registration {
    metrics: &'static Metrics,
    queue: QueueName,
    worker: Arc<dyn Health>,
}

impl Registration {
    pub(crate) fn start(
        address: SocketAddr,
        queue: &QueueName,
        worker: Arc<dyn Health>,
    ) -> Result<Self, Error> {
        let metrics = METRICS.get_or_init(Metrics::new);
        metrics
            .listen(address)
            .map_err(Error::system(format_args!("listen on FEDERATION_METRICS_ADDR {address}")))?;
        // Every counter starts at 0. Prometheus sees no increase in a series that first
        // appears at 1, so an alert would miss the first failure.
        OUTCOMES
            .iter()
            .for_each(|name| drop(metrics.jobs.get_or_create(&labels(queue, [("outcome", name)]))));
        for reason in [
            Reason::Exhausted,
            Reason::Rejected,
            Reason::Panicked,
            Reason::Undecodable,
            Reason::Crashed,
        ] {
            drop(metrics.dead.get_or_create(&labels(queue, [("reason", reason.name())])));
        }
        for counters in [&metrics.reconnects, &metrics.settle_failures] {
            drop(counters.get_or_create(&labels(queue, [])));
        }
        metrics.workers.lock().push((queue.clone(), worker.clone()));
        Ok(Self { metrics, queue: queue.clone(), worker })
    }

    pub(crate) fn observe(&self, event: &Event) {
        let Self { metrics, queue, .. } = self;
        match event {
            Event::JobStarted { job, age } if job.attempt == 1 => {
                metrics.queue_time.get_or_create(&labels(queue, [])).observe(age.as_secs_f64());
            }
            Event::JobFinished { outcome, elapsed, .. } => {
                metrics.jobs.get_or_create(&labels(queue, [("outcome", outcome.name())])).inc();
                metrics.run_time.get_or_create(&labels(queue, [])).observe(elapsed.as_secs_f64());
                if let Some(reason) = outcome.reason() {
                    metrics.dead.get_or_create(&labels(queue, [("reason", reason.name())])).inc();
                }
            }
            Event::Reconnected { .. } => {
                _ = metrics.reconnects.get_or_create(&labels(queue, [])).inc()
            }
            Event::SettleFailed { .. } => {
                _ = metrics.settle_failures.get_or_create(&labels(queue, [])).inc()
            }
            event => metrics.steps.observe(event),
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.metrics.workers.lock().retain(|(_, worker)| !Arc::ptr_eq(worker, &self.worker));
    }
}

/// Counts one publish by its result. `queue` is called only if metrics are served.
pub(crate) fn published(queue: impl FnOnce() -> String, result: &str) {
    if let Some(metrics) = METRICS.get() {
        metrics.publishes.get_or_create(&labels(&queue(), [("result", result)])).inc();
    }
}

/// Notes what a limit's task has found, or with `None` that it has ended.
pub(crate) fn limit_visited(task: uuid::Uuid, reading: impl FnOnce() -> Option<LimitReading>) {
    if let Some(metrics) = METRICS.get() {
        let mut readings = metrics.limits.readings.lock();
        readings.remove(&task);
        readings.extend(reading().map(|reading| (task, reading)));
    }
}
