//! The `tracing` subscriber that the SDK offers to applications.

use std::{
    cell::RefCell,
    fs::File,
    io::{self, IsTerminal},
    path::Path,
    sync::Arc,
    time::Duration,
};

use tracing::{Level, Metadata, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, filter_fn},
    fmt::MakeWriter,
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::{
    config::Variables,
    error::Error,
    process::{OutputQueue, STDERR, STDOUT},
};

/// How long a warning or an error waits to be written, in case a crash follows it.
const URGENT_LINE_WAIT: Duration = Duration::from_millis(20);
/// How long a panic waits for standard error before it treats the stream as stalled.
const PANIC_WAIT: Duration = Duration::from_millis(500);

thread_local! {
    /// Flushes when the thread that set up logging ends or calls `process::exit`.
    /// That covers a [`Telemetry`] that was dropped early, or never.
    static FLUSH_AT_THREAD_EXIT: RefCell<Option<FlushOnDrop>> = const { RefCell::new(None) };
}

/// Logging for a program that has no `tracing` subscriber of its own.
///
/// Logs go to standard error. `RUST_LOG` filters them (default `info`), and
/// `FEDERATION_LOG_FORMAT` is `text` or `json`. With feature `otel`, spans go by
/// OTLP over HTTP to `OTEL_EXPORTER_OTLP_ENDPOINT`, if that is set, and dropping
/// this sends the last of them.
///
/// A thread of its own writes the log, so a reader that stalls or goes away holds
/// up nothing. Up to 4 MiB waits for the reader. Further lines are dropped, and
/// the log gives their number once it flows again. Dropping this waits up to 5 s
/// for the last lines.
#[derive(Debug)]
#[must_use = "keep it until the program ends"]
pub struct Telemetry {
    #[cfg(feature = "otel")]
    _export: Option<super::traces::Export>,
    _flush: FlushOnDrop,
}

impl Telemetry {
    /// Installs the global subscriber.
    pub fn init() -> Result<Self, Error> {
        Self::install(None)
    }

    /// As [`init`](Self::init), and errors are also appended to the file at `path`.
    pub fn init_with_error_log(path: impl AsRef<Path>) -> Result<Self, Error> {
        let file = File::options().create(true).append(true).open(&path);
        Self::install(Some(
            file.map_err(Error::system(format_args!("open {}", path.as_ref().display())))?,
        ))
    }

    /// The layer that keeps a run's events as its [log](crate::KeptLogs), for an application that
    /// sets up a subscriber of its own. [`init`](Self::init) includes it.
    pub fn job_logs<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
        super::job_logs::JobLogs
    }

    fn install(error_log: Option<File>) -> Result<Self, Error> {
        let error_log = error_log.map(|file| OutputQueue::new("the error log", file));
        let variables = Variables::load()?;
        let filter = variables.get("RUST_LOG").unwrap_or("info".into());
        let mut targets: Targets =
            filter.parse().map_err(|error| Error::config(format!("RUST_LOG: {error}")))?;
        if !filter.contains("lapin") {
            // The SDK reports every fault that lapin logs, and adds the remedy.
            targets = targets.with_target("lapin", LevelFilter::OFF);
        }
        let logs = tracing_subscriber::fmt::layer().with_writer(Log(STDERR.clone()));
        let logs = match variables.get("FEDERATION_LOG_FORMAT").as_deref() {
            None | Some("text") => {
                logs.with_ansi(io::stderr().is_terminal()).with_target(false).boxed()
            }
            Some("json") => logs.json().flatten_event(true).with_span_list(false).boxed(),
            Some(_) => return Err(Error::config("FEDERATION_LOG_FORMAT must be text or json")),
        };
        let errors = error_log.clone().map(|queue| {
            let errors = Targets::new()
                .with_default(LevelFilter::ERROR)
                .with_target("lapin", LevelFilter::OFF);
            tracing_subscriber::fmt::layer()
                .with_writer(Log(queue))
                .with_ansi(false)
                .with_target(false)
                .with_filter(errors)
        });
        // The job's span has the log, so it is on whatever the filter says.
        let is_job =
            filter_fn(|it| it.is_span() && it.name() == "job").with_max_level_hint(Level::ERROR);
        let job_logs = Self::job_logs().with_filter(FilterExt::or(targets.clone(), is_job));
        // Both layers share the span fields that the first one formats, so the one without
        // colours goes first.
        let subscriber = tracing_subscriber::registry()
            .with(errors)
            .with(logs.with_filter(targets))
            .with(job_logs);
        #[cfg(feature = "otel")]
        let export = super::traces::Export::from_env()?;
        #[cfg(feature = "otel")]
        let subscriber = subscriber.with(export.as_ref().map(super::traces::Export::layer));
        subscriber
            .try_init()
            .map_err(|error| Error::config(format!("cannot set up logging: {error}")))?;
        keep_panics_from_blocking();
        FLUSH_AT_THREAD_EXIT.set(Some(FlushOnDrop { error_log: error_log.clone() }));
        Ok(Self {
            #[cfg(feature = "otel")]
            _export: export,
            _flush: FlushOnDrop { error_log },
        })
    }
}

/// The panic hook prints to standard error, which would block a panicking handler
/// forever if nobody reads it. In that case the message is queued instead.
fn keep_panics_from_blocking() {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if STDERR.flush_blocking(PANIC_WAIT) {
            hook(panic);
        } else {
            STDERR.push(format!("{panic}\n").as_bytes());
        }
    }));
}

#[derive(Debug)]
struct FlushOnDrop {
    error_log: Option<Arc<OutputQueue>>,
}

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        // Standard error is flushed after standard output, because it reports the lines
        // that standard output lost.
        OutputQueue::flush_at_exit([&*STDOUT, &*STDERR].into_iter().chain(&self.error_log));
    }
}

/// Gives `tracing` a queue to write to.
struct Log(Arc<OutputQueue>);

/// Takes one formatted event, which `tracing` hands over in a single write.
struct LineWriter<'a> {
    queue: &'a Arc<OutputQueue>,
    is_urgent: bool,
}

impl<'a> MakeWriter<'a> for Log {
    type Writer = LineWriter<'a>;

    fn make_writer(&'a self) -> Self::Writer {
        LineWriter { queue: &self.0, is_urgent: false }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Self::Writer {
        LineWriter { queue: &self.0, is_urgent: *event.level() <= Level::WARN }
    }
}

impl io::Write for LineWriter<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let should_wait = self.is_urgent && !self.queue.is_behind();
        self.queue.push(line);
        if should_wait {
            self.queue.flush_blocking(URGENT_LINE_WAIT);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
