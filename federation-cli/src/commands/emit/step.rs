//! `fedctl emit step`: runs a command once for its job, and stores what it prints.

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::{
    io::{AsyncReadExt, copy, sink},
    process::Command,
    signal::unix::{SignalKind, signal},
};

use super::standard_input;
use crate::{
    output::{self, tell},
    programs::{CallResult, Client, EX_DATAERR, KEY_VARIABLE, StepRequest, StepState},
};

const MAX_OUTPUT_BYTES: u64 = 4 << 20;
/// A shell's exit status for a command that it cannot find.
const NOT_STARTED: u8 = 127;
/// `EX_TEMPFAIL`, by which a command says that it was throttled.
const THROTTLED: u8 = 75;

/// Run a costly command once, and print its stored output when the job runs again
///
/// A step is known by its name and its input, and not by CMD. Inside CMD, `emit cost`
/// and `emit usage` count for the step, and FED_IDEMPOTENCY_KEY is the same in every
/// attempt. If CMD fails, only its cost is stored, and this exits with CMD's status.
/// Status 75 means that the service throttled it: the limit slows, and CMD runs again.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  text=$(fedctl emit step summarise --input \"$prompt\" -- ask \"$prompt\") || exit"
)]
pub struct Step {
    /// The step's name
    name: String,
    /// All that the output depends on, or a checksum of it [default: the job's payload]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    input: Option<String>,
    /// Let any job reuse the output for this long, such as 24h
    #[arg(long, value_name = "D", requires = "input", value_parser = humantime::parse_duration)]
    cache_for: Option<Duration>,
    /// Wait for a turn under this limit, which `fedctl limit set` sets
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// Whose call it is, such as a tenant's, for a limit that is for each key
    #[arg(long, value_name = "KEY", requires = "limit")]
    limit_key: Option<String>,
    /// The units, such as tokens, that it takes of the limit. `emit units` corrects them
    #[arg(long, value_name = "N", requires = "limit")]
    units: Option<u64>,
    /// The most that it can cost, which is first reserved of the batch's budget
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true, value_parser = super::parse_cost)]
    estimate: Option<f64>,
    /// The command and its arguments. It may print up to 4 MiB
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// A command's output as a step's value.
#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Printed {
    Text(String),
    Bytes { base64: String },
}

struct Failure {
    status: u8,
    cause: String,
}

impl Step {
    pub async fn run(self, mut client: Client) -> Result<ExitCode> {
        let request = StepRequest {
            name: &self.name,
            // An empty one comes from a variable that is not set.
            input: self.input.as_deref().filter(|it| !it.is_empty()),
            cache_ms: self.cache_for.map(|it| it.as_millis().try_into().unwrap_or(u64::MAX)),
            command: &format!("{:?} < {:?}", self.command, standard_input::identity()),
            inside: std::env::var(KEY_VARIABLE).ok(),
            limit: self.limit.as_deref(),
            limit_key: self.limit_key.as_deref(),
            units: self.units,
            estimate: self.estimate,
        };
        let (mut state, mut has_input) = (client.step(request).await?, true);
        let value = loop {
            let key = match state {
                StepState::Value(value) => break value,
                StepState::IdempotencyKey(key) => key,
            };
            let (result, status) = if has_input {
                let before = standard_input::unread();
                let called = self.call(&key).await?;
                has_input = before.is_some() && before == standard_input::unread();
                match called {
                    Ok(value) => (CallResult::Value(value), 0),
                    Err(Failure { status: THROTTLED, cause }) => {
                        (CallResult::Throttled(cause), THROTTLED)
                    }
                    Err(Failure { status, cause }) => {
                        tell(format!("error: step {:?} failed: {cause}", self.name));
                        (CallResult::Failed(cause), status)
                    }
                }
            } else {
                // The last try has used up standard input, which only the script can give again.
                (CallResult::Restart, THROTTLED)
            };
            let Some(next) = client.finish_step(&result).await? else { return Ok(status.into()) };
            state = next;
        };
        match serde_json::from_str(value.get()) {
            Ok(Printed::Text(text)) => output::raw(text.as_bytes())?,
            Ok(Printed::Bytes { base64 }) => output::raw(&BASE64_STANDARD.decode(base64)?)?,
            // A handler in another language has cached it.
            Err(_) => output::json(&value)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn call(&self, key: &str) -> Result<Result<Box<RawValue>, Failure>> {
        // After a cancel the command may still report its cost, so this outlives it.
        let _ignored = signal(SignalKind::terminate())?;
        let (mut command, name) = (Command::new(&self.command[0]), self.command[0].display());
        let mut child = match command
            .args(&self.command[1..])
            .env(KEY_VARIABLE, key)
            .stdout(Stdio::piped())
            .spawn()
        {
            Ok(child) => child,
            Err(error) => {
                return Ok(Err(Failure {
                    status: NOT_STARTED,
                    cause: format!("cannot run {name}: {error}"),
                }));
            }
        };
        let (mut pipe, mut printed) =
            (child.stdout.take().context("the command has no output")?, Vec::new());
        (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut printed).await?;
        let is_too_long = copy(&mut pipe, &mut sink()).await? > 0;
        let ended = child.wait().await?;
        if !ended.success() {
            let status = ended.code().or(ended.signal().map(|signal| 128 + signal));
            let status = status.and_then(|it| u8::try_from(it).ok()).unwrap_or(1);
            if status == THROTTLED {
                let words =
                    String::from_utf8_lossy(&printed[..printed.len().min(500)]).trim().to_owned();
                let cause = if words.is_empty() { format!("{name} was throttled") } else { words };
                return Ok(Err(Failure { status, cause }));
            }
            output::raw(&printed)?;
            return Ok(Err(Failure { status, cause: format!("{name} ended with {ended}") }));
        }
        let value = to_raw_value(&match String::from_utf8(printed) {
            Ok(text) => Printed::Text(text),
            Err(error) => Printed::Bytes { base64: BASE64_STANDARD.encode(error.as_bytes()) },
        })?;
        if is_too_long || value.get().len() as u64 > MAX_OUTPUT_BYTES {
            let cause = "its output, as JSON, is over the limit of 4 MiB: store the data elsewhere, and print its address";
            return Ok(Err(Failure { status: EX_DATAERR, cause: cause.into() }));
        }
        Ok(Ok(value))
    }
}
