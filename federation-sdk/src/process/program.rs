//! Running another program as part of a job.

use std::{
    ffi::OsString,
    fmt,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::ExitStatus,
    time::{Duration, Instant},
};

use federation_core::{JobError, internal::ending};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    JobLog,
    child::Child,
    invocation::{Exit, Invocation},
    output_queue::{STDERR, STDOUT},
    pipes::{Finished, OutputMode, OutputReader, Pipes},
    signals,
};

/// How much of standard error goes into a cause, which holds 2 KiB in all.
const CAUSE_BYTES: usize = 1500;
/// How long a run waits for its output to be written, so that it normally precedes the ack.
const FLUSH_DEADLINE: Duration = Duration::from_millis(250);
/// How much later than its program a worker may get the same stop signal.
const STOP_SIGNAL_LAG: Duration = Duration::from_secs(1);

/// Another program, run so that nothing it starts outlives the run.
///
/// A run ends when the program exits, when its timeout passes, when its future
/// is dropped, or when this process dies, even by SIGKILL. Runs are independent,
/// and any number may go on at once. They need a Tokio runtime with I/O enabled.
///
/// After [`Program::init`], on Linux, the program runs in a session of its own
/// and every descendant is killed, including one that called `setsid` or forked
/// twice. Otherwise it runs in a [`ProcessGroup`](crate::ProcessGroup), which a
/// descendant can leave.
///
/// ```
/// use federation_sdk::{JobError, Program};
///
/// async fn shout(text: &str) -> Result<Vec<u8>, JobError> {
///     let output = Program::new("tr").with_args(["a-z", "A-Z"]).capture(text.as_bytes()).await?;
///     if output.status.success() { Ok(output.stdout) } else { Err(output.cause().into()) }
/// }
///
/// #[tokio::main]
/// async fn main() {
///     Program::init();
///     assert_eq!(shout("hello").await.unwrap(), b"HELLO");
/// }
/// ```
#[derive(Clone)]
#[must_use = "a program does nothing until it is run"]
pub struct Program {
    invocation: Invocation,
    timeout: Duration,
}

/// What a [`Program`] left when it exited or was killed by a signal.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProgramOutput {
    /// How it ended.
    pub status: ExitStatus,
    /// All its standard output after [`Program::capture`], and none after [`Program::run`].
    pub stdout: Vec<u8>,
    /// The last 64 KiB of its standard error.
    pub stderr: Vec<u8>,
}

impl Program {
    /// Call it first in `main`, before the arguments are parsed.
    ///
    /// Each run starts this executable again, as a small parent process named
    /// `fed-reaper` that adopts and kills the program's descendants. In that
    /// process this call does not return, so whatever precedes it is repeated for every run.
    pub fn init() {
        #[cfg(target_os = "linux")]
        super::reaper::init();
    }

    /// A path, or a name to look up in `PATH`. No shell is involved.
    pub fn new(program: impl Into<OsString>) -> Self {
        let invocation = Invocation { program: program.into(), ..Invocation::default() };
        Self { invocation, timeout: Duration::MAX }
    }

    /// Adds arguments.
    pub fn with_args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.invocation.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable, on top of this process's environment.
    pub fn with_env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.invocation.env.push((name.into(), value.into()));
        self
    }

    /// Sets the folder that it starts in.
    pub fn with_current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.invocation.current_dir = Some(folder.into().into());
        self
    }

    /// Kills a run that takes longer. Unlike the handler's own timeout, this one
    /// keeps the end of standard error in the cause.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs it with `input` on standard input, and passes its output on to this
    /// process's standard output and error. If those are closed or stall, the
    /// output is dropped and the program does not notice.
    ///
    /// The error is the right verdict on the job, so pass it on with `?`:
    ///
    /// | When | The job |
    /// |---|---|
    /// | the program cannot be started | goes back, as [`JobError::unavailable`] |
    /// | the timeout passes | spends an attempt |
    /// | the SIGTERM or SIGINT that stops this process also made the program fail | goes back with no attempt spent |
    ///
    /// The last needs [`Worker::run`](crate::Worker::run) or [`StopSignals`](crate::StopSignals).
    pub async fn run(&self, input: &[u8]) -> Result<ProgramOutput, JobError> {
        run_program_until(self, input, &CancellationToken::new(), self.timed_out(), &self.reader())
            .await
    }

    /// As [`run`](Self::run), but passes nothing on, and keeps all of standard output in memory.
    pub async fn capture(&self, input: &[u8]) -> Result<ProgramOutput, JobError> {
        self.execute(
            input,
            OutputMode::Capture,
            &CancellationToken::new(),
            self.timed_out(),
            &self.reader(),
        )
        .await
    }

    fn reader(&self) -> InJob {
        InJob { began: Instant::now(), timeout: self.timeout, log: JobLog::current() }
    }

    async fn timed_out(&self) -> String {
        sleep(self.timeout).await;
        format!("timed out after {:?}", self.timeout)
    }

    async fn execute(
        &self,
        input: &[u8],
        mode: OutputMode,
        terminate: &CancellationToken,
        kill: impl Future<Output = String>,
        reader: &impl OutputReader,
    ) -> Result<ProgramOutput, JobError> {
        let name = self.invocation.program.display();
        let cannot_start = |error| JobError::unavailable(format!("cannot run {name}: {error}"));
        let (pipes, streams) = Pipes::open(mode).map_err(cannot_start)?;
        let child = Child::start(&self.invocation, streams).await.map_err(cannot_start)?;

        let Finished { exit, stdout, stderr } =
            pipes.exchange(child, input, terminate.cancelled(), kill, reader).await;
        let failure = match exit {
            Ok(Ok(exit)) if !terminate.is_cancelled() && was_stopped_with_worker(&exit).await => {
                tracing::info!("the signal that stops the worker also ended {name}");
                return Err(JobError::snooze(Duration::ZERO));
            }
            Ok(Ok(Exit { status, .. })) => return Ok(ProgramOutput { status, stdout, stderr }),
            Ok(Err(error)) => format!("lost track of {name}: {error}"),
            Err(cause) => cause,
        };
        Err(with_stderr(failure, &stderr).into())
    }
}

/// A run of a program from a handler.
struct InJob {
    began: Instant,
    timeout: Duration,
    log: Option<JobLog>,
}

impl OutputReader for InJob {
    /// A slow reader of the worker's output must not use up the run's time.
    fn may_slow(&self) -> bool {
        self.began.elapsed() < self.timeout / 2
    }

    fn log(&self, output: &[u8]) {
        self.log.iter().for_each(|log| log.add(output));
    }
}

/// As [`Program::run`], for a caller that keeps the time itself.
///
/// The program gets SIGTERM when `terminate` is cancelled. It is killed when `kill`
/// resolves, and the error has that cause.
pub async fn run_program_until(
    program: &Program,
    input: &[u8],
    terminate: &CancellationToken,
    kill: impl Future<Output = String>,
    reader: &impl OutputReader,
) -> Result<ProgramOutput, JobError> {
    let output = program.execute(input, OutputMode::Relay, terminate, kill, reader).await;
    tokio::join!(STDOUT.flush(FLUSH_DEADLINE), STDERR.flush(FLUSH_DEADLINE));
    output
}

impl fmt::Debug for Program {
    /// Leaves out the arguments and variables, which may hold passwords.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("program", &self.invocation.program).finish_non_exhaustive()
    }
}

impl ProgramOutput {
    /// A cause for a failed job: the end of standard error, without passwords. It
    /// names the status too if a signal ended the program or the program said nothing.
    pub fn cause(&self) -> String {
        match stderr_ending(&self.stderr) {
            text if !text.is_empty() && self.status.signal().is_none() => text,
            _ => with_stderr(format!("the program ended with {}", self.status), &self.stderr),
        }
    }
}

fn stderr_ending(stderr: &[u8]) -> String {
    ending(String::from_utf8_lossy(stderr).trim(), CAUSE_BYTES)
}

fn with_stderr(failure: String, stderr: &[u8]) -> String {
    match stderr_ending(stderr) {
        text if text.is_empty() => failure,
        text => format!("{failure}: {text}"),
    }
}

/// Whether the program failed because of a stop signal that the worker got too.
/// By default systemd sends SIGTERM to every process of a service.
async fn was_stopped_with_worker(exit: &Exit) -> bool {
    // A shell exits with 128 plus the signal that ended its child.
    let signal = exit.status.signal().or(exit.status.code().map(|code| code - 128));
    let names_stop_signal =
        [Signal::TERM, Signal::INT].iter().any(|it| Some(it.as_raw()) == signal);
    !exit.status.success()
        && (names_stop_signal || exit.saw_stop_signal)
        && timeout(STOP_SIGNAL_LAG, signals::received()).await.is_ok()
}
