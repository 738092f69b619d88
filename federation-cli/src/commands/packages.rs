//! The commands that the Python and Node packages start. They are no interface for anybody else.

use std::process::ExitCode;

use anyhow::Result;

use super::actor;
use crate::{output, programs};

/// Serve a package's Client
#[derive(clap::Args)]
#[command(hide = true, after_help = "Example:\n  fedctl client")]
pub struct Client;

/// Serve a package's Harness
#[derive(clap::Args)]
#[command(hide = true, after_help = "Example:\n  fedctl harness")]
pub struct Harness;

impl Client {
    pub async fn run(self) -> Result<ExitCode> {
        exit(programs::serve_producer(actor::current()).await)
    }
}

impl Harness {
    pub async fn run(self) -> Result<ExitCode> {
        output::json(&serde_json::json!({"is": "version", "version": env!("CARGO_PKG_VERSION")}))?;
        exit(programs::run_harness().await)
    }
}

/// The runtime would wait for its read of standard input before it ends.
fn exit(ended: Result<()>) -> ! {
    std::process::exit(ended.inspect_err(output::tell_error).map_or(1, |()| 0))
}
