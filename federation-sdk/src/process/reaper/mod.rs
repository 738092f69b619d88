//! The reaper: a process between the worker and one run of a program.
//!
//! ```text
//! worker ── socket ── reaper ──┬── program ── its children
//!                              └── orphans, adopted
//! ```
//!
//! A process can leave its process group and its session, but Linux gives every
//! orphan to its nearest ancestor that is a *child subreaper*. Each run has such
//! an ancestor of its own, so the run's descendants are exactly the reaper's. It
//! kills them when the program ends or the socket closes, and the kernel closes
//! the socket even if the worker dies by SIGKILL.
//!
//! The reaper is the worker's own executable, started again under another name.
//! This file is the worker's side. The worker sends the program's three streams
//! and one line of JSON, an [`Invocation`]. The reaper answers with [`Report`]s. Any
//! further byte from the worker asks it to send the program SIGTERM.

mod serve;

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream as BlockingStream, process::ExitStatusExt},
    },
    path::Path,
    process::{ExitStatus, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    process::Command,
    time::timeout,
};

use super::invocation::{Exit, Invocation, Streams};

/// The reaper's `argv[0]`, by which it knows its role, and its name in `ps`.
const NAME: &str = "fed-reaper";
/// This path holds even after a deploy has replaced or deleted the file.
const OWN_EXECUTABLE: &str = "/proc/self/exe";
const START_DEADLINE: Duration = Duration::from_secs(30);
/// How long dropping a run blocks for its processes to die. It usually takes milliseconds.
const DROP_DEADLINE: Duration = Duration::from_secs(1);

static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

#[derive(Serialize, Deserialize)]
enum Report {
    Started,
    Failed(String),
    /// The program has ended, and its descendants are dead.
    Ended {
        wait_status: i32,
        saw_stop_signal: bool,
    },
}

/// In a reaper this never returns. In a worker it notes that the executable can be one.
pub(super) fn init() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        serve::run();
    }
    IS_AVAILABLE.store(Path::new(OWN_EXECUTABLE).exists(), Relaxed);
}

pub(super) fn is_available() -> bool {
    IS_AVAILABLE.load(Relaxed)
}

/// The worker's handle to a reaper. Dropping it ends the run.
pub(super) struct Reaper {
    /// `None` only while this is being dropped.
    socket: Option<BufReader<UnixStream>>,
    process: tokio::process::Child,
}

impl Reaper {
    pub(super) async fn start(invocation: &Invocation, streams: Streams) -> io::Result<Self> {
        let (ours, theirs) = BlockingStream::pair()?;
        send_streams(&ours, streams)?;
        ours.set_nonblocking(true)?;
        let mut socket = BufReader::new(UnixStream::from_std(ours)?);
        let process = Command::new(OWN_EXECUTABLE)
            .arg0(NAME)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let starting = async {
            socket.write_all(&json_line(invocation)?).await?;
            let mut reaper = Self { socket: Some(socket), process };
            match reaper.next_report().await? {
                Report::Failed(cause) => Err(io::Error::other(cause)),
                _ => Ok(reaper),
            }
        };
        let late = |_| io::Error::other(format!("{NAME} did not answer in {START_DEADLINE:?}"));
        timeout(START_DEADLINE, starting).await.map_err(late)?
    }

    pub(super) async fn wait(&mut self, terminate: impl Future<Output = ()>) -> io::Result<Exit> {
        let socket = self.socket.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        // An error of the socket shows again when the report is read.
        tokio::select! {
            _ = socket.fill_buf() => {}
            () = terminate => drop(socket.write_u8(0).await),
        }
        let Report::Ended { wait_status, saw_stop_signal } = self.next_report().await? else {
            return Err(io::Error::other(format!("{NAME} could not wait for it")));
        };
        self.process.wait().await?;
        Ok(Exit { status: ExitStatus::from_raw(wait_status), saw_stop_signal })
    }

    async fn next_report(&mut self) -> io::Result<Report> {
        let mut line = String::new();
        let socket = self.socket.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        if socket.read_line(&mut line).await? == 0 {
            let status = self.process.wait().await?;
            return Err(io::Error::other(format!("its parent, {NAME}, ended with {status}")));
        }
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Reaper {
    /// Waits for the reaper to close its end, so that a job's next attempt never
    /// starts beside this one.
    fn drop(&mut self) {
        let hang_up = |socket: BufReader<UnixStream>| {
            let mut socket = socket.into_inner().into_std()?;
            socket.shutdown(Shutdown::Write)?;
            socket.set_nonblocking(false)?;
            socket.set_read_timeout(Some(DROP_DEADLINE))?;
            io::copy(&mut socket, &mut io::sink())
        };
        // After an error the socket is closed all the same, which ends the run.
        let _ = self.socket.take().map(hang_up);
    }
}

fn send_streams(socket: &BlockingStream, streams: Streams) -> io::Result<()> {
    let descriptors = streams.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    // Descriptors travel only together with at least one byte of data.
    sendmsg(socket, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::empty())?;
    Ok(())
}

fn json_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
