//! `fedctl signal`: sends a signal to a job of the ledger.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::{Config, JobId};
use serde_json::{json, value::RawValue};

use super::{actor, emit::parse_json};
use crate::{ops, output::Form};

/// Send a signal to a job that waits for it, now or later
///
/// The first signal of a name stands, and sending the same again changes nothing.
/// Exits 1 if the job has ended, has another value, or has stopped waiting.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fedctl signal 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11 review '{\"allow\": true}'"
)]
pub struct Signal {
    /// The job's id
    id: JobId,
    /// The signal's name
    name: String,
    /// Its value
    #[arg(value_name = "JSON", default_value = "null", allow_negative_numbers = true, value_parser = parse_json)]
    value: Box<RawValue>,
    /// The job's batch, which is needed if several batches were given its key
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
}

impl Signal {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let Self { id, name, value, batch } = self;
        ops::jobs::signal(
            &Config::from_env()?,
            &actor::current(),
            id,
            batch.as_deref(),
            &name,
            &value,
        )
        .await?;
        form.print(&json!({"id": id, "signal": name}), format!("Job {id} has signal {name:?}."))?;
        Ok(ExitCode::SUCCESS)
    }
}
