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
    Config, Handler, KeptLogs, Program, QueueName, RetryPolicy, Telemetry, Worker, WorkerGroup,
};

use crate::programs::{App, LONGEST_BACKOFF, PerJob, Persistent, Settings};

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
  fedctl work --app -- python3 pipeline.py")]
pub struct Work {
    /// The work queue. With --app, any number of the app's queues [default: all of them]
    #[arg(value_name = "QUEUE", required_unless_present = "app")]
    queues: Vec<QueueName>,
    /// Start one process of the Python or Node package, which names its handlers and runs all their
    /// slots. The other flags are for handlers that do not set their own
    #[arg(long, group = "kept")]
    app: bool,
    /// How many jobs run at once. Without --app, each has a program of its own
    #[arg(long, value_name = "N", default_value = "1")]
    slots: NonZeroU16,
    /// Start the program once for each slot. It takes job after job through FED_SOCKET
    #[arg(long, group = "kept")]
    persistent: bool,
    /// Kill an app or a persistent program that takes longer to ask for a job. No attempt is spent
    #[arg(long, value_name = "D", default_value = "5m", value_parser = humantime::parse_duration, requires = "kept")]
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
                .with_backoff(self.backoff, LONGEST_BACKOFF),
        };
        ensure!(
            self.app || self.queues.len() == 1,
            "a program has one queue, unless it is an --app"
        );
        if self.app {
            let group = self
                .grace
                .into_iter()
                .fold(WorkerGroup::new(self.config()?), WorkerGroup::with_grace);
            App::run(group, &self.queues, settings, self.slots.get().into(), self.start_timeout)
                .await?;
        } else if self.persistent {
            let handler = Arc::new(Persistent::new(settings, self.start_timeout));
            handler.run(self.worker(handler.clone())?, self.slots.get().into()).await?;
        } else {
            self.worker(PerJob::new(settings))?.run().await?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn config(&self) -> Result<Config> {
        Ok(self.keep_logs.into_iter().fold(Config::from_env()?, Config::with_kept_logs))
    }

    fn worker(&self, handler: impl Handler) -> Result<Worker> {
        let worker = Worker::new(self.config()?, handler)
            .with_queue(self.queues[0].as_str())
            .with_slots(self.slots.get().into());
        Ok(self.grace.into_iter().fold(worker, Worker::with_grace))
    }
}
