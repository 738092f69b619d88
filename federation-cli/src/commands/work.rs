//! `fedctl work`: a handler that runs a program for each job.

use std::{ffi::OsString, num::NonZeroU32, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use federation_sdk::{
    Config, Context, Handler, JobError, JobResult, Program, QueueName, RetryPolicy, Telemetry,
    Worker,
};

use crate::input::Payload;

// These two exit statuses come from sysexits.h.
const EX_DATAERR: i32 = 65;
const EX_UNAVAILABLE: i32 = 69;
/// The handler's timeout is this much longer than the program's, so that the
/// program's fires first and the cause keeps the end of its standard error.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

/// Run any program as a queue's handler
///
/// The program gets the payload as JSON on standard input, and FED_JOB_ID and
/// FED_ATTEMPT in its environment. No shell is involved. Exit 0 is done, 65
/// dead-letters the job, 69 says that a dependency is down, and any other
/// status retries. The end of standard error is kept as the cause. Every process
/// that the program started is killed when its run ends.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl work reports.render --timeout 30m -- python3 render.py")]
pub struct Work {
    /// The work queue
    queue: QueueName,
    /// How many attempts a job gets before it is dead-lettered
    #[arg(long, value_name = "N", default_value = "5")]
    max_attempts: NonZeroU32,
    /// The first wait before a retry. It doubles with each attempt, up to 10 minutes
    #[arg(long, value_name = "D", default_value = "5s", value_parser = humantime::parse_duration)]
    backoff: Duration,
    /// Kill a run that takes longer, and count it as a failed attempt
    #[arg(long, value_name = "D", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// After SIGTERM, wait this long for the running job, then return it to the queue [default: wait for it]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    grace: Option<Duration>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Work {
    pub async fn run(mut self) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let program = self.command.remove(0);
        ensure!(
            which::which(&program).is_ok(),
            "cannot run {}: no such program, or it is not executable",
            program.display()
        );
        let policy = RetryPolicy::default()
            .with_max_attempts(self.max_attempts.get())
            .with_backoff(self.backoff, Duration::from_secs(600))
            .with_timeout(self.timeout.saturating_add(TIMEOUT_MARGIN));
        let program = Program::new(program).with_args(self.command).with_timeout(self.timeout);
        let handler = ProgramHandler { program, policy };
        let mut worker = Worker::new(Config::from_env()?, handler).with_queue(self.queue.as_str());
        if let Some(grace) = self.grace {
            worker = worker.with_grace(grace);
        }
        worker.run().await?;
        Ok(ExitCode::SUCCESS)
    }
}

struct ProgramHandler {
    program: Program,
    policy: RetryPolicy,
}

impl Handler for ProgramHandler {
    type Job = Payload;

    fn policy(&self) -> RetryPolicy {
        self.policy.clone()
    }

    async fn handle(&self, Payload(payload): Payload, ctx: &Context) -> JobResult {
        let program = self
            .program
            .clone()
            .with_env("FED_JOB_ID", ctx.id().to_string())
            .with_env("FED_ATTEMPT", ctx.attempt().to_string());
        // The payload goes on one line, so that a script can take it with `read`.
        let line = payload.get().replace(['\r', '\n'], " ") + "\n";
        let output = program.run(line.as_bytes()).await?;
        match output.status.code() {
            Some(0) => Ok(()),
            Some(EX_DATAERR) => Err(JobError::dead_letter(output.cause())),
            Some(EX_UNAVAILABLE) => Err(JobError::unavailable(output.cause())),
            _ => Err(output.cause().into()),
        }
    }
}
