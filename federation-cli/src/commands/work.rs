//! `fedctl work`: runs a program as a queue's handler.

use std::{
    ffi::OsString,
    num::{NonZeroU16, NonZeroU32},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use federation_sdk::{
    Config, Handler, KeptLogs, Program, QueueName, RetryPolicy, Telemetry, Worker,
};

use crate::programs::{PerJob, Persistent, Settings};

/// Run any program as a queue's handler
///
/// The program gets the payload as JSON on standard input, and FED_JOB_ID and
/// FED_ATTEMPT in its environment. No shell is involved. Exit 0 is done, 65
/// dead-letters the job, 69 says that a dependency is down, and any other
/// status retries. The end of standard error is kept as the cause. Every process
/// that the program started is killed when its run ends.
///
/// With `fedctl emit`, or through the socket in FED_SOCKET, the program can run steps, wait
/// for signals, publish follow-ups and joins, and report progress, a result and a cost.
/// If its job is cancelled it gets SIGTERM, and SIGKILL 7 s later.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fedctl work reports.render --timeout 30m -- python3 render.py
  fedctl work pages.read --slots 4 --persistent -- python3 worker.py")]
pub struct Work {
    /// The work queue
    queue: QueueName,
    /// How many jobs run at once, each in a program of its own
    #[arg(long, value_name = "N", default_value = "1")]
    slots: NonZeroU16,
    /// Start the program once for each slot. It takes job after job through FED_SOCKET
    #[arg(long)]
    persistent: bool,
    /// Kill a persistent program that takes longer to ask for a job. No attempt is spent
    #[arg(long, value_name = "D", default_value = "5m", value_parser = humantime::parse_duration, requires = "persistent")]
    start_timeout: Duration,
    /// How many attempts a job gets before it is dead-lettered
    #[arg(long, value_name = "N", default_value = "5")]
    max_attempts: NonZeroU32,
    /// The first wait before a retry. It doubles with each attempt, up to 10 minutes
    #[arg(long, value_name = "D", default_value = "5s", value_parser = humantime::parse_duration)]
    backoff: Duration,
    /// Kill a run that takes longer, and count it as a failed attempt
    #[arg(long, value_name = "D", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// After SIGTERM, wait this long for running jobs, then return them to the queue [default: wait for them]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    grace: Option<Duration>,
    /// Which runs keep their output for `fedctl job --logs`: failed, all or none [default: failed]
    #[arg(long, value_name = "RUNS")]
    keep_logs: Option<KeptLogs>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Work {
    pub async fn run(self) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let (program, args) = (&self.command[0], &self.command[1..]);
        ensure!(
            which::which(program).is_ok(),
            "cannot run {}: no such program, or it is not executable",
            program.display()
        );
        let settings = Settings {
            program: Program::new(program).with_args(args),
            timeout: self.timeout,
            retries: RetryPolicy::default()
                .with_max_attempts(self.max_attempts.get())
                .with_backoff(self.backoff, Duration::from_secs(600)),
        };
        if self.persistent {
            let handler = Arc::new(Persistent::new(settings, self.start_timeout));
            handler.run(self.worker(handler.clone())?, self.slots.get().into()).await?;
        } else {
            self.worker(PerJob::new(settings))?.run().await?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn worker(&self, handler: impl Handler) -> Result<Worker> {
        let config = self.keep_logs.into_iter().fold(Config::from_env()?, Config::with_kept_logs);
        let worker = Worker::new(config, handler)
            .with_queue(self.queue.as_str())
            .with_slots(self.slots.get().into());
        Ok(self.grace.into_iter().fold(worker, Worker::with_grace))
    }
}
