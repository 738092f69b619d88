//! Logs 10,000 errors and as many other lines, and exits without dropping its `Telemetry`.
//! The argument is the path of the error log.

fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).unwrap_or_default();
    let _telemetry = federation_sdk::Telemetry::init_with_error_log(path)?;
    (0..10_000).for_each(|number| tracing::error!(number, "bad"));
    (0..10_000).for_each(|number| tracing::info!(number, "good"));
    std::process::exit(0)
}
