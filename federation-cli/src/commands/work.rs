use std::{
    ffi::OsString,
    io::Write,
    num::NonZeroU32,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::Path,
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Result, ensure};
use federation_sdk::{
    Config, Context, Handler, JobError, JobResult, ProcessGroup, QueueName, RetryPolicy, Telemetry,
    Worker,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStderr, Command},
};

use crate::input::Payload;

/// From sysexits.h.
const EX_DATAERR: i32 = 65;
const EX_UNAVAILABLE: i32 = 69;
const CAUSE_BYTES: usize = 1500;

/// Run any program as a queue's handler
///
/// The program gets the payload as JSON on standard input, and FED_JOB_ID and
/// FED_ATTEMPT in its environment. No shell is involved. Exit 0 is done, 65
/// dead-letters the job, 69 says that a dependency is down, and any other
/// status retries. The end of standard error is kept as the cause.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl work reports.render --timeout 30m -- python3 render.py")]
pub struct Work {
    /// The work queue
    queue: QueueName,
    /// Runs that a job gets before it is dead-lettered
    #[arg(long, value_name = "N", default_value = "5")]
    max_attempts: NonZeroU32,
    /// The first wait before a retry. It doubles, up to 10 minutes
    #[arg(long, value_name = "D", default_value = "5s", value_parser = humantime::parse_duration)]
    backoff: Duration,
    /// Kill a run that takes longer, and count it as a failure
    #[arg(long, value_name = "D", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// After SIGTERM, hand the job back if it runs longer [default: wait for it]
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
            can_run(Path::new(&program)),
            "cannot run {}: no such program, or it is not executable",
            program.display()
        );
        let policy = RetryPolicy::default()
            .with_max_attempts(self.max_attempts.get())
            .with_backoff(self.backoff, Duration::from_secs(600))
            .with_timeout(self.timeout);
        let handler = Program { program, arguments: self.command, policy };
        let mut worker = Worker::new(Config::from_env()?, handler).with_queue(self.queue.as_str());
        if let Some(grace) = self.grace {
            worker = worker.with_grace(grace);
        }
        worker.run().await?;
        Ok(ExitCode::SUCCESS)
    }
}

fn can_run(program: &Path) -> bool {
    let is_executable = |path: &Path| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    match program.components().count() {
        1 => std::env::split_paths(&path).any(|folder| is_executable(&folder.join(program))),
        _ => is_executable(program),
    }
}

struct Program {
    program: OsString,
    arguments: Vec<OsString>,
    policy: RetryPolicy,
}

impl Handler for Program {
    type Job = Payload;

    fn policy(&self) -> RetryPolicy {
        self.policy.clone()
    }

    async fn handle(&self, Payload(payload): Payload, ctx: &Context) -> JobResult {
        let cannot_start = |error| {
            JobError::unavailable(format!("cannot start {}: {error}", self.program.display()))
        };
        let group = ProcessGroup::new().map_err(cannot_start)?;
        let mut command = Command::new(&self.program);
        group.adopt(command.as_std_mut());
        command
            .args(&self.arguments)
            .env("FED_JOB_ID", ctx.id().to_string())
            .env("FED_ATTEMPT", ctx.attempt().to_string());
        let mut child = command
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(cannot_start)?;
        let (mut stdin, mut stderr) =
            child.stdin.take().zip(child.stderr.take()).ok_or("the program has no pipes")?;

        let mut tail = Vec::new();
        let feed = async move {
            // One line, for programs that read a line. A program need not read it at all.
            let line = payload.get().replace(['\r', '\n'], " ") + "\n";
            let _ = stdin.write_all(line.as_bytes()).await;
        };
        let pipes = async {
            tokio::join!(feed, relay(&mut stderr, &mut tail));
            std::future::pending().await
        };
        let status = tokio::select! { status = child.wait() => status?, never = pipes => never };
        // What the program left running would keep the pipe open.
        drop(group);
        let _ = tokio::time::timeout(Duration::from_secs(1), relay(&mut stderr, &mut tail)).await;

        let tail = String::from_utf8_lossy(&tail);
        let cause = match (tail.trim_start_matches('\u{fffd}').trim(), status.signal()) {
            ("", _) => format!("the program ended with {status}"),
            (tail, Some(_)) => format!("the program ended with {status}: {tail}"),
            (tail, None) => tail.to_owned(),
        };
        match status.code() {
            Some(0) => Ok(()),
            Some(EX_DATAERR) => Err(JobError::dead_letter(cause)),
            Some(EX_UNAVAILABLE) => Err(JobError::unavailable(cause)),
            _ => Err(cause.into()),
        }
    }
}

/// Passes the program's standard error on, and keeps its end.
async fn relay(stderr: &mut ChildStderr, tail: &mut Vec<u8>) {
    let mut buffer = vec![0; 8192];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        let _ = std::io::stderr().write_all(&buffer[..count]);
        tail.extend(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(CAUSE_BYTES));
    }
}
