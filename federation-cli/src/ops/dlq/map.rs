//! Passes dead jobs' payloads through a shell command.

use std::time::Duration;

use federation_sdk::{DeadJob, Envelope, JobId, Program};
use parking_lot::Mutex;
use serde::Serialize;

use super::edit::{Assignment, edit};
use crate::{ops::headline, text::short};

const TIMEOUT: Duration = Duration::from_secs(60);
const SAMPLES: usize = 3;

pub struct Map {
    program: Program,
    changes: Mutex<MapChanges>,
}

/// What the command made of the payloads that it did not fail on.
#[derive(Debug, Clone, Default, Serialize)]
pub struct MapChanges {
    pub changed: u64,
    pub unchanged: u64,
    pub samples: Vec<MapSample>,
}

#[derive(Debug, Clone, Serialize)]
pub struct MapSample {
    pub id: JobId,
    /// As JSON text, cut short.
    pub was: String,
    pub is: String,
}

impl Map {
    pub fn new(command: &str) -> Self {
        Self {
            program: Program::new("sh").with_args(["-c", command]).with_timeout(TIMEOUT),
            changes: <_>::default(),
        }
    }

    pub fn changes(&self) -> MapChanges {
        self.changes.lock().clone()
    }

    /// The error says why the job stays as it is.
    pub(super) fn apply(&self, job: &DeadJob) -> Result<Envelope, String> {
        let before =
            job.envelope().ok_or("its body is not an envelope, so it has no payload to map")?;
        let line = before.payload_json().replace(['\r', '\n'], " ") + "\n";
        let printed = self.run(job.id(), line.as_bytes())?;
        // `jq` prints null for a field that is not there, which would wipe the payload.
        if matches!(printed.trim(), "" | "null") {
            return Err("the command printed no payload".into());
        }
        let after = edit(
            job,
            &[Assignment::of_payload(&printed)
                .map_err(|_| "the command did not print one JSON value")?],
        )?
        .envelope;
        let changes = &mut *self.changes.lock();
        if federation_sdk::internal::same_payload(before.payload_json(), after.payload_json()) {
            changes.unchanged += 1;
            return Ok(before);
        }
        changes.changed += 1;
        if changes.samples.len() < SAMPLES {
            let [was, is] = [&before, &after].map(|it| short(it.payload_json(), 200));
            changes.samples.push(MapSample { id: job.id(), was, is });
        }
        Ok(after)
    }

    /// A replay edits its jobs without waiting, so the program gets a thread and a runtime of its own.
    fn run(&self, id: JobId, input: &[u8]) -> Result<String, String> {
        let program = self.program.clone().with_env("FED_JOB_ID", id.to_string());
        let run = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(program.capture(input))
        };
        let output = std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|_| Err("its thread ended".into()));
        let output = output.and_then(|it| {
            if it.status.success() {
                Ok(String::from_utf8(it.stdout)?)
            } else {
                Err(it.cause().into())
            }
        });
        output.map_err(|error| {
            format!("the command failed: {}", short(headline(&error.to_string()), 200))
        })
    }
}
