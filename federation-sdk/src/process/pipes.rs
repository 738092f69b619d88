//! Feeding a program and reading from it until it ends.

use std::{
    future::pending,
    io,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::maybe_done;
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe::{Receiver, Sender},
    time::timeout,
};

use super::{
    child::Child,
    invocation::{Exit, Streams},
    output_queue::{STDERR, STDOUT},
    relay::Relay,
};

const KEPT_STDERR_BYTES: usize = 64 << 10;
/// How long the pipes may stay open after the program has ended.
const DRAIN_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum OutputMode {
    /// Passes both streams on to the worker's own.
    Relay,
    /// Keeps standard output, and passes nothing on.
    Capture,
}

/// Whoever a program's output is passed on for.
pub trait OutputReader {
    /// Whether a slow reader of this process's output may still slow the program.
    fn may_slow(&self) -> bool;

    /// Keeps output in the log of the job in hand.
    fn log(&self, output: &[u8]);
}

pub(super) struct Finished {
    /// The error is the cause for which the program was killed.
    pub exit: Result<io::Result<Exit>, String>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// The worker's ends of a program's standard streams.
pub(super) struct Pipes {
    stdin: Sender,
    stdout: Relay,
    stderr: Relay,
}

impl Pipes {
    pub(super) fn open(mode: OutputMode) -> io::Result<(Self, Streams)> {
        let (their_stdin, stdin) = io::pipe()?;
        let (stdout, their_stdout) = io::pipe()?;
        let (stderr, their_stderr) = io::pipe()?;
        let (to_stdout, to_stderr, kept_stdout) = match mode {
            OutputMode::Relay => (Some(STDOUT.clone()), Some(STDERR.clone()), 0),
            OutputMode::Capture => (None, None, usize::MAX),
        };
        let relay = |pipe: io::PipeReader, destination, keep| {
            Receiver::from_owned_fd(pipe.into()).map(|pipe| Relay { pipe, destination, keep })
        };
        let pipes = Self {
            stdin: Sender::from_owned_fd(stdin.into())?,
            stdout: relay(stdout, to_stdout, kept_stdout)?,
            stderr: relay(stderr, to_stderr, KEPT_STDERR_BYTES)?,
        };
        Ok((pipes, [their_stdin.into(), their_stdout.into(), their_stderr.into()]))
    }

    /// Writes `input` and reads the output until the child ends or `kill` resolves.
    /// The child gets SIGTERM when `terminate` resolves.
    pub(super) async fn exchange(
        self,
        child: Child,
        input: &[u8],
        terminate: impl Future<Output = ()>,
        kill: impl Future<Output = String>,
        reader: &impl OutputReader,
    ) -> Finished {
        let Self { mut stdin, stdout: stdout_relay, stderr: stderr_relay } = self;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let has_ended = AtomicBool::new(false);
        // A slow reader of the worker's output must not delay the run's ack.
        let may_wait = || !has_ended.load(Relaxed) && reader.may_slow();
        let log = |output: &[u8]| reader.log(output);
        let exit = {
            // A program need not read its input, so a broken pipe is no fault.
            let feed = async move { _ = stdin.write_all(input).await };
            let mut transfer = pin!(maybe_done(async {
                tokio::join!(
                    feed,
                    stdout_relay.run(&mut stdout, may_wait, log),
                    stderr_relay.run(&mut stderr, may_wait, log),
                );
            }));
            // A program may close its streams long before it exits.
            let transfer_then_idle = async {
                transfer.as_mut().await;
                pending().await
            };
            let exit = tokio::select! {
                biased;
                exit = child.wait(terminate) => Ok(exit),
                cause = kill => Err(cause),
                never = transfer_then_idle => never,
            };
            has_ended.store(true, Relaxed);
            let _ = timeout(DRAIN_DEADLINE, transfer).await;
            exit
        };
        stderr.drain(..stderr.len().saturating_sub(KEPT_STDERR_BYTES));
        Finished { exit, stdout, stderr }
    }
}
