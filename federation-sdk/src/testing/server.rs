//! What private servers have in common: ports, secrets and processes.

use std::{
    fs::{File, TryLockError},
    io,
    net::{Ipv4Addr, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::net::TcpSocket;
use uuid::Uuid;

use crate::{
    error::{Error, ErrorKind},
    process::ProcessGroup,
};

const POLL: Duration = Duration::from_millis(50);
const BOOT_TIMEOUT: Duration = Duration::from_secs(300);

/// A free loopback port. It is below the range that the system gives to
/// outgoing connections, so it stays free while a server boots or restarts.
pub fn free_port() -> Result<u16, Error> {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(7919);
    let candidates = (0..1000)
        .map(|_| 16_000 + (start.wrapping_add(GIVEN.fetch_add(1, Relaxed)) % 16_000) as u16);
    let mut free = candidates.filter(|port| try_bind(*port).is_ok());
    free.next().ok_or(Error::new(ErrorKind::System, "no free port on 127.0.0.1"))
}

/// Binds without listening. A child that another thread is starting holds a copy of the
/// socket for a moment, and a listening copy would make the port look taken.
fn try_bind(port: u16) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())
}

pub(super) fn secret() -> String {
    Uuid::new_v4().simple().to_string()
}

/// Whether something accepts connections on this loopback port.
pub fn listens(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Whether a server ends with the process that started it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// It ends when dropped, or when this process dies.
    Tethered,
    /// It goes on until it is stopped through its `PidFile`.
    Detached,
}

/// A file that holds a server's process id. The server has it open and locked
/// as its standard input, so a stale id is never taken for a live one.
#[derive(Debug)]
pub struct PidFile(PathBuf);

impl PidFile {
    /// The pid file of the server that was started as `name` in `folder`.
    pub fn of(folder: &Path, name: &str) -> Self {
        Self(folder.join(format!("{name}.pid")))
    }

    /// The process id, while the server runs.
    pub fn running(&self) -> Option<Pid> {
        let file = File::open(&self.0).ok()?;
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(())?;
        Pid::from_raw(io::read_to_string(file).ok()?.parse().ok().filter(|id| *id > 1)?)
    }

    /// Asks the server to stop, and kills it if it has not within 30 s.
    pub fn stop(&self) {
        let Some(pid) = self.running() else { return };
        // Postgres gets SIGINT, because on SIGTERM it waits until every client has left.
        let polite = if self.0.ends_with("postgres.pid") { Signal::INT } else { Signal::TERM };
        let _ = kill_process(pid, polite);
        if !self.ends_within(Duration::from_secs(30)) {
            let _ = kill_process_group(pid, Signal::KILL);
            self.ends_within(Duration::from_secs(5));
        }
    }

    fn ends_within(&self, patience: Duration) -> bool {
        let began = Instant::now();
        while self.running().is_some() && began.elapsed() < patience {
            std::thread::sleep(POLL);
        }
        self.running().is_none()
    }
}

/// A server's process, in a process group of its own.
#[derive(Debug)]
pub struct Server {
    child: Child,
    tether: Option<ProcessGroup>,
    pid_file: PidFile,
    log: PathBuf,
}

impl Server {
    /// Starts `command`, with `<name>.log` and `<name>.pid` in `folder`.
    pub fn spawn(
        command: &mut Command,
        folder: &Path,
        name: &str,
        lifetime: Lifetime,
    ) -> Result<Self, Error> {
        let program = command.get_program().display().to_string();
        let mut spawn = || {
            let tether = (lifetime == Lifetime::Tethered).then(ProcessGroup::new).transpose()?;
            match &tether {
                Some(group) => group.adopt(command),
                None => command.process_group(0),
            };
            let (pid_file, log) = (PidFile::of(folder, name), folder.join(format!("{name}.log")));
            let held = File::options().create(true).append(true).read(true).open(&pid_file.0)?;
            held.try_lock().map_err(|_| io::Error::other("it is running already"))?;
            let output = File::options().create(true).append(true).open(&log)?;
            let child = command.stdin(held).stdout(output.try_clone()?).stderr(output).spawn();
            // Drop the command's copy of the pid file, which would keep the lock after
            // the server ends.
            command.stdin(Stdio::null());
            let child = child?;
            std::fs::write(&pid_file.0, child.id().to_string())?;
            Ok(Self { child, tether, pid_file, log })
        };
        spawn().map_err(Error::system(format_args!("start {program}")))
    }

    /// Waits for `is_up`. If the server dies or is too slow, the error quotes its log.
    pub fn wait_until(&mut self, mut is_up: impl FnMut() -> bool) -> Result<(), Error> {
        let began = Instant::now();
        while !is_up() {
            let ended = self.child.try_wait().map_err(Error::system("watch the server"))?;
            if began.elapsed() > BOOT_TIMEOUT || ended.is_some() {
                let why = ended.map_or(format!("within {BOOT_TIMEOUT:?}"), |it| format!("({it})"));
                self.kill();
                let output = std::fs::read_to_string(&self.log).unwrap_or_default();
                let end = &output[output.floor_char_boundary(output.len().saturating_sub(2000))..];
                let text = format!("the server did not start {why}:\n{end}");
                return Err(Error::new(ErrorKind::System, text));
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    /// Shuts the server down gracefully.
    pub fn stop(mut self) {
        self.pid_file.stop();
        self.kill();
    }

    /// Sends SIGKILL to its whole group.
    pub fn kill(&mut self) {
        if self.tether.take().is_none() && matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.wait();
        self.pid_file.ends_within(Duration::from_secs(5));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.tether.is_some() {
            self.kill();
        }
    }
}

/// Runs a tool to its end, and returns its output.
pub(super) fn output_of(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(Error::system(format_args!("run {program}")))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        Ok(text)
    } else {
        Err(Error::new(ErrorKind::System, format!("{program} failed: {text}")))
    }
}
