use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};

/// Child processes that do not outlive their job.
///
/// Every process in the group, grandchildren included, is killed when this is
/// dropped or when this process dies, even by SIGKILL. The group is not the
/// terminal's, so Ctrl-C stops the worker gracefully and spares the job.
///
/// A process can leave the group, as `setsid` and `timeout` do, and then survives.
/// [`Program`](crate::Program) ends those too.
///
/// ```
/// let group = federation_sdk::ProcessGroup::new()?;
/// let mut sleeper = group.adopt(std::process::Command::new("sleep").arg("60")).spawn()?;
/// drop(group);
/// assert!(!sleeper.wait()?.success());
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct ProcessGroup {
    /// A shell that leads the group. It kills the group when its standard input
    /// closes, which happens when this process dies.
    watchdog: Child,
}

impl ProcessGroup {
    /// Starts an empty group.
    pub fn new() -> io::Result<Self> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -9 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { watchdog })
    }

    /// Makes `command` start in this group. For Tokio's, pass `as_std_mut()`.
    pub fn adopt<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(self.watchdog.id().cast_signed())
    }

    /// Sends SIGTERM to the group, and to the group that `program` leads if it has left this
    /// one. `program` must be a child that has not been waited for, so that its id is still its own.
    pub(super) fn terminate(&self, program: Pid) {
        for leader in [Pid::from_child(&self.watchdog), program] {
            // The call fails if there is no such group.
            let _ = kill_process_group(leader, Signal::TERM);
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let leader = Pid::from_child(&self.watchdog);
        // These calls fail only if the group is gone already.
        let _ = kill_process_group(leader, Signal::KILL);
        let _ = self.watchdog.wait();
    }
}
