//! A started program, and the promise that it ends when it is dropped.

use std::{io, sync::Once};

use rustix::process::Pid;

#[cfg(target_os = "linux")]
use super::reaper::{self, Reaper};
use super::{
    group::ProcessGroup,
    invocation::{Exit, Invocation, Streams},
};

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
