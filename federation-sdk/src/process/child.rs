//! A started program, and the promise that it ends when it is dropped.

use std::{
    ffi::OsString,
    io,
    os::fd::OwnedFd,
    process::{Command, ExitStatus},
    sync::Once,
};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::group::ProcessGroup;
#[cfg(target_os = "linux")]
use super::reaper::{self, Reaper};

/// What to start. Unlike a [`Command`], it can be sent to a reaper.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Invocation {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// Added to the worker's own environment.
    pub env: Vec<(OsString, OsString)>,
    pub current_dir: Option<OsString>,
}

/// A program's ends of its standard input, output and error.
pub(super) type Streams = [OwnedFd; 3];

impl Invocation {
    pub(super) fn command(&self, streams: Streams, group: &ProcessGroup) -> Command {
        let [stdin, stdout, stderr] = streams;
        let mut command = Command::new(&self.program);
        command.args(&self.args).envs(self.env.iter().cloned());
        if let Some(folder) = &self.current_dir {
            command.current_dir(folder);
        }
        group.adopt(&mut command).stdin(stdin).stdout(stdout).stderr(stderr);
        command
    }
}

/// How a program ended.
pub(super) struct Exit {
    pub status: ExitStatus,
    /// Whether its reaper got SIGTERM or SIGINT, which shows that the signal
    /// went to every process of the service.
    pub saw_stop_signal: bool,
}

/// Dropping it kills the program and what that has started.
pub(super) enum Child {
    #[cfg(target_os = "linux")]
    UnderReaper(Reaper),
    /// Without a reaper, a descendant that leaves the process group survives.
    InGroup { process: tokio::process::Child, group: ProcessGroup },
}

impl Child {
    pub(super) async fn start(invocation: &Invocation, streams: Streams) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if reaper::is_available() {
            return Reaper::start(invocation, streams).await.map(Self::UnderReaper);
        }
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "a process that leaves its program's process group can outlive the job: \
                 ending it needs Linux, /proc, and Program::init() at the start of main"
            );
        });
        let group = ProcessGroup::new()?;
        let mut command = tokio::process::Command::from(invocation.command(streams, &group));
        Ok(Self::InGroup { process: command.kill_on_drop(true).spawn()?, group })
    }

    /// Waits for the program, and kills whatever it left running. When `terminate`
    /// resolves, the program's process group gets SIGTERM.
    pub(super) async fn wait(mut self, terminate: impl Future<Output = ()>) -> io::Result<Exit> {
        match &mut self {
            #[cfg(target_os = "linux")]
            Self::UnderReaper(reaper) => reaper.wait(terminate).await,
            Self::InGroup { process, group } => {
                tokio::select! {
                    _ = process.wait() => {}
                    () = terminate => {
                        let program = process.id().and_then(|id| Pid::from_raw(id.cast_signed()));
                        program.into_iter().for_each(|program| group.terminate(program));
                    }
                }
                Ok(Exit { status: process.wait().await?, saw_stop_signal: false })
            }
        }
    }
}
