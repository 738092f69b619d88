use std::{fs::File, io::IsTerminal, path::Path};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{Error, config::Variables};

/// Logging for a program that has no `tracing` subscriber of its own.
///
/// Logs go to standard error. `RUST_LOG` filters them (default `info`), and
/// `FEDERATION_LOG_FORMAT` is `text` or `json`. With feature `otel`, spans go by
/// OTLP over HTTP to `OTEL_EXPORTER_OTLP_ENDPOINT`, if that is set, and dropping
/// this sends the last of them.
#[derive(Debug)]
#[must_use = "keep it until the program ends"]
pub struct Telemetry {
    #[cfg(feature = "otel")]
    _export: Option<crate::otel::Export>,
    _private: (),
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

    fn install(error_log: Option<File>) -> Result<Self, Error> {
        let variables = Variables::load()?;
        let filter = variables.get("RUST_LOG").unwrap_or("info".into());
        let mut targets: Targets =
            filter.parse().map_err(|error| Error::config(format!("RUST_LOG: {error}")))?;
        if !filter.contains("lapin") {
            // The SDK reports the same faults, with their remedy.
            targets = targets.with_target("lapin", LevelFilter::OFF);
        }
        let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let logs = match variables.get("FEDERATION_LOG_FORMAT").as_deref() {
            None | Some("text") => {
                logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).boxed()
            }
            Some("json") => logs.json().flatten_event(true).with_span_list(false).boxed(),
            Some(_) => return Err(Error::config("FEDERATION_LOG_FORMAT must be text or json")),
        };
        let errors = error_log.map(|file| {
            let errors = Targets::new()
                .with_default(LevelFilter::ERROR)
                .with_target("lapin", LevelFilter::OFF);
            tracing_subscriber::fmt::layer()
                .with_writer(file)
                .with_ansi(false)
                .with_target(false)
                .with_filter(errors)
        });
        // The first layer formats a span's fields for both, so it is the one without colours.
        let subscriber =
            tracing_subscriber::registry().with(errors).with(logs.with_filter(targets));
        #[cfg(feature = "otel")]
        let export = crate::otel::Export::from_env()?;
        #[cfg(feature = "otel")]
        let subscriber = subscriber.with(export.as_ref().map(crate::otel::Export::layer));
        subscriber
            .try_init()
            .map_err(|error| Error::config(format!("cannot set up logging: {error}")))?;
        Ok(Self {
            #[cfg(feature = "otel")]
            _export: export,
            _private: (),
        })
    }
}
