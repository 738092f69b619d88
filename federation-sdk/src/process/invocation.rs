//! What starts a program, and how it ended.

use std::{
    ffi::OsString,
    os::fd::OwnedFd,
    process::{Command, ExitStatus},
};

use serde::{Deserialize, Serialize};

use super::group::ProcessGroup;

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
