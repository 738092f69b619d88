//! What runs inside the reaper process.

use std::{
    fs,
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    os::{fd::AsFd, unix::net::UnixStream as BlockingStream},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg},
    process::{
        Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpgid, getpgrp, getpid, kill_process,
        kill_process_group, set_child_subreaper, setsid, wait, waitid,
    },
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use super::{NAME, Report, json_line};
use crate::process::{
    group::ProcessGroup,
    invocation::{Invocation, Streams},
};

/// A process that is stuck in the kernel, or that belongs to another user, is left after this.
const KILL_DEADLINE: Duration = Duration::from_secs(5);
/// A signal that reached this process first can be noticed only after the program's exit.
const SIGNAL_DELAY: Duration = Duration::from_millis(50);

/// Serves one run over the socket on standard input, and exits.
pub(super) fn run() -> ! {
    // The kernel would name this process "exe".
    let _ = fs::write("/proc/self/comm", NAME);
    // The caller may be inside a runtime already, where a second one cannot block.
    let served = thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve())
    });
    std::process::exit(if matches!(served.join(), Ok(Ok(()))) { 0 } else { 1 })
}

async fn serve() -> io::Result<()> {
    let socket = BlockingStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let streams = receive_streams(&socket)?;
    socket.set_nonblocking(true)?;
    let mut socket = BufReader::new(UnixStream::from_std(socket)?);
    let report = run_program(&mut socket, streams).await;
    let report = report.unwrap_or_else(|error| Report::Failed(error.to_string()));
    socket.write_all(&json_line(&report)?).await
}

async fn run_program(socket: &mut BufReader<UnixStream>, streams: Streams) -> io::Result<Report> {
    // A new session has no terminal, so neither Ctrl-C nor a hang-up reaches the program.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    // The reaper must outlive the program, so it catches the signals that stop a service.
    let mut terminated = signal(SignalKind::terminate())?;
    let mut interrupted = signal(SignalKind::interrupt())?;
    let _hang_ups = signal(SignalKind::hangup())?;
    let mut child_ended = signal(SignalKind::child())?;

    let mut line = String::new();
    socket.read_line(&mut line).await?;
    let invocation: Invocation = serde_json::from_str(&line)?;
    // Dropped in reverse order: first the group is killed, then whatever has left it.
    let descendants = Descendants;
    // The group keeps a script's `kill 0` away from the reaper, and dies if the reaper is killed.
    let group = ProcessGroup::new()?;
    let program = Pid::from_child(&invocation.command(streams, &group).spawn()?);
    socket.write_all(&json_line(&Report::Started)?).await?;

    let wait_status = loop {
        match wait(WaitOptions::NOHANG)? {
            Some((pid, status)) if pid == program => break status.as_raw(),
            Some(_orphan) => {}
            None => tokio::select! {
                _ = child_ended.recv() => {}
                byte = socket.read_u8() => match byte {
                    Ok(_) => group.terminate(program),
                    Err(_) => return Err(io::Error::other("the worker ended the run")),
                },
            },
        }
    };
    drop(group);
    drop(descendants);
    let stopped = async {
        tokio::select! {
            _ = terminated.recv() => {}
            _ = interrupted.recv() => {}
        }
    };
    let saw_stop_signal = wait_status != 0 && timeout(SIGNAL_DELAY, stopped).await.is_ok();
    Ok(Report::Ended { wait_status, saw_stop_signal })
}

fn receive_streams(socket: &BlockingStream) -> io::Result<Streams> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    let descriptors = match ancillary.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    Streams::try_from(descriptors).map_err(|_| io::Error::other("the streams did not arrive"))
}

/// Kills every descendant of this process when it is dropped.
struct Descendants;

impl Drop for Descendants {
    /// Works down the tree: the children of a killed child become our own. Only
    /// our own children are safe to signal, since their ids are not reused until we reap them.
    fn drop(&mut self) {
        let began = Instant::now();
        // `wait` fails once no child is left, so a tidy program costs no scan of /proc.
        while let Ok(reaped) = wait(WaitOptions::NOHANG)
            && began.elapsed() < KILL_DEADLINE
        {
            if reaped.is_none() {
                children().for_each(kill_with_group);
                thread::sleep((began.elapsed() / 8).max(Duration::from_micros(200)));
            }
        }
    }
}

/// A signal to a group reaches all its members at once, however fast they fork.
/// Groups never span sessions, so this one holds nothing but the run's processes.
fn kill_with_group(child: Pid) {
    // The calls fail for a process that has just ended or that we may not signal.
    if let Ok(group) = getpgid(Some(child))
        && group != getpgrp()
    {
        let _ = kill_process_group(group, Signal::KILL);
    }
    let _ = kill_process(child, Signal::KILL);
}

/// Not every kernel lists a process's children, but `waitid` fails for any other process.
fn children() -> impl Iterator<Item = Pid> {
    let only_ask = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(move |pid| waitid(WaitId::Pid(*pid), only_ask).is_ok())
}
