//! Starts an app's processes, and sees each to its end.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use federation_sdk::{
    JobErrorKind, Program,
    internal::{OutputReader, run_program_until},
};
use futures_util::FutureExt;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    link::Link,
    message::{HandlerSettings, Hello, Notice},
    pulse,
};
use crate::programs::{protocol::SOCKET_VARIABLE, run::when_set, socket::SocketFile};

/// How long an app gets for its stop hooks.
const EXIT_DEADLINE: Duration = Duration::from_secs(10);
/// How long the lines of a process that has ended get to be read.
const DRAIN_DEADLINE: Duration = Duration::from_millis(100);

type Started = (Arc<Link>, Vec<HandlerSettings>);

#[derive(Clone)]
pub(super) struct Processes {
    program: Program,
    start_timeout: Duration,
    tasks: TaskTracker,
    closing: CancellationToken,
    killing: CancellationToken,
    /// The cause, once a process has died with jobs in hand.
    pub crash: watch::Sender<Option<String>>,
}

/// What is known of one process while it starts and serves.
struct Startup {
    waiter: Option<oneshot::Sender<Result<Started, String>>>,
    link: Option<Arc<Link>>,
}

impl Processes {
    pub(super) fn new(program: Program, start_timeout: Duration) -> Self {
        let program = program
            .with_env(SOCKET_VARIABLE, "")
            .with_env("FED_VERSION", env!("CARGO_PKG_VERSION"));
        let (tasks, closing, killing, crash) = <_>::default();
        Self { program, start_timeout, tasks, closing, killing, crash }
    }

    /// Returns once the new process has run its start hooks, and named its handlers.
    pub(super) async fn start(&self) -> Result<Started, String> {
        let socket = SocketFile::listen().map_err(|error| error.to_string())?;
        let (waiter, started) = oneshot::channel();
        self.tasks
            .spawn(self.clone().supervise(socket, Startup { waiter: Some(waiter), link: None }));
        let started = started.await.unwrap_or_else(|_| Err("its task has ended".into()));
        started.map_err(|cause| format!("the app did not start: {cause}"))
    }

    /// Lets each process run its stop hooks.
    pub(super) async fn close_all(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(super) async fn kill_all(&self) {
        self.killing.cancel();
        self.close_all().await;
    }

    async fn supervise(self, (file, listener): (SocketFile, UnixListener), mut startup: Startup) {
        let program = self.program.clone().with_env("FED_APP_SOCKET", file.path());
        let (fault, never) = (watch::Sender::new(None), CancellationToken::new());
        let mut running =
            pin!(run_program_until(&program, b"", &never, when_set(&fault), &Unlogged));
        let output = {
            let mut serving =
                pin!(self.killing.run_until_cancelled(self.serve(listener, &mut startup)));
            tokio::select! {
                output = &mut running => {
                    let _ = timeout(DRAIN_DEADLINE, serving).await;
                    output
                }
                cause = &mut serving => {
                    fault.send_replace(Some(cause.unwrap_or_else(|| "its worker starts again".into())));
                    running.await
                }
            }
        };
        let is_clean = output
            .as_ref()
            .map_or_else(|it| it.kind() == JobErrorKind::Snooze, |it| it.status.success());
        let was_stopped = is_clean && output.is_err();
        let cause = output.map_or_else(|error| error.to_string(), |output| output.cause());
        let Some(link) = startup.link else {
            let advice = if is_clean { ": an app must call `serve`" } else { "" };
            return startup
                .waiter
                .into_iter()
                .for_each(|waiter| _ = waiter.send(Err(cause.clone() + advice)));
        };
        let runs = link.runs();
        if !runs.is_empty() && !was_stopped && !link.retired.is_cancelled() {
            // What its open calls have cost is stored.
            runs.iter().for_each(|(_, run)| run.calls.by_key.lock().clear());
            self.crash.send_modify(|first| _ = first.get_or_insert(cause));
            return;
        } else if !is_clean {
            tracing::warn!(cause, "a process of the app has ended");
        }
        link.closed.cancel();
    }

    /// Resolves with a cause once the process must be killed.
    async fn serve(&self, listener: UnixListener, startup: &mut Startup) -> String {
        let greeting = timeout(self.start_timeout, greet(listener));
        let (stream, hello, pulses) = match self.closing.run_until_cancelled(greeting).await {
            Some(Ok(Ok(greeted))) => greeted,
            Some(Ok(Err(error))) => {
                sleep(EXIT_DEADLINE).await;
                return format!("it is no app of this version of fedctl: {error}");
            }
            Some(Err(_)) => {
                return format!(
                    "it did not call `serve` within {:?} (--start-timeout)",
                    self.start_timeout
                );
            }
            None => return "its worker has stopped".into(),
        };
        let (reader, writer) = tokio::io::split(stream);
        let (link, writing) = Link::new(writer);
        startup.link = Some(link.clone());
        if startup
            .waiter
            .take()
            .is_some_and(|waiter| waiter.send(Ok((link.clone(), hello.handlers))).is_err())
        {
            link.retired.cancel();
        }
        let exchanging = async {
            let read = tokio::select! {
                read = link.read(BufReader::with_capacity(64 << 10, reader)) => read,
                // After a failed write there may still be lines to read.
                never = writing.then(|_| pending()) => never,
            };
            if read.is_ok() {
                // Its own exit gives a better cause.
                sleep(EXIT_DEADLINE).await;
            }
            read.err().unwrap_or_else(|| "it closed its connection".into())
        };
        let dismissing = async {
            self.closing.run_until_cancelled(link.drained()).await;
            link.outbox.send(&Notice::Exit);
            sleep(EXIT_DEADLINE).await;
            format!("it did not exit within {EXIT_DEADLINE:?}")
        };
        tokio::select! {
            cause = exchanging => cause,
            cause = dismissing => cause,
            cause = pulse::watch(pulses, &link) => cause,
        }
    }
}

/// An app connects once for its jobs, and then once for its pulse.
async fn greet(
    listener: UnixListener,
) -> std::io::Result<(BufReader<UnixStream>, Hello, UnixStream)> {
    let (mut stream, mut line) = (BufReader::new(listener.accept().await?.0), String::new());
    stream.read_line(&mut line).await?;
    Ok((stream, serde_json::from_str(&line)?, listener.accept().await?.0))
}

/// An app's output is of many jobs, so the app sends each one's log itself.
struct Unlogged;

impl OutputReader for Unlogged {
    fn may_slow(&self) -> bool {
        false
    }

    fn log(&self, _: &[u8]) {}
}
