//! Runs the workspace's programs as child processes, and captures their output.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Once,
};

use federation_sdk::ProcessGroup;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::until;

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// One of the workspace's programs, from the build that this one is part of.
/// `FEDERATION_TEST_PROGRAMS` names a folder with another build to test instead.
pub fn binary(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("FEDERATION_TEST_PROGRAMS") {
        return Path::new(&folder).join(name);
    }
    let this = std::env::current_exe().unwrap();
    let folder = this.parent().unwrap();
    if !folder.ends_with("deps") {
        return folder.join(name);
    }
    // For a test, Cargo builds only the programs of the test's own package.
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--quiet", "--workspace", "--all-targets"])
            .current_dir(project_file("."));
        cargo.args(folder.with_file_name("").ends_with("release").then_some("--release"));
        // Cargo set these variables for the test. Build scripts watch them, so passing
        // them on would cause a rebuild.
        let is_set_by_cargo = |name: &String| {
            ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.starts_with(start))
        };
        std::env::vars()
            .map(|(name, _)| name)
            .filter(is_set_by_cargo)
            .for_each(|name| _ = cargo.env_remove(name));
        assert!(cargo.status().unwrap().success());
    });
    folder.with_file_name(name)
}

/// A child process that is killed when this is dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    _group: ProcessGroup,
}

/// The exit status and output of a program that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::with_input(command, Stdio::null())
    }

    pub fn with_input(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let group = ProcessGroup::new().unwrap();
        let child = group
            .adopt(command)
            .stdin(input)
            .stdout(append(&stdout))
            .stderr(append(&stderr))
            .spawn();
        Self { child: child.unwrap(), stdout, stderr, _group: group }
    }

    /// Sends its standard output and error elsewhere, so `output` and `log` stay empty.
    pub fn writing_to(
        command: &mut Command,
        stdout: impl Into<Stdio>,
        stderr: impl Into<Stdio>,
    ) -> Self {
        let group = ProcessGroup::new().unwrap();
        let child = group.adopt(command).stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn();
        // Drop the command's copies of the streams, which would keep them open.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        Self { child: child.unwrap(), stdout, stderr, _group: group }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub async fn until_logged(&self, text: &str) {
        until(&format!("{text:?} is logged"), async || self.log().contains(text)).await;
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn terminate_with_descendants(&self) {
        self.family().into_iter().for_each(|id| {
            _ = kill_process(Pid::from_raw(id.cast_signed()).unwrap(), Signal::TERM)
        });
    }

    /// Its own id, and those of its descendants.
    pub fn family(&self) -> Vec<u32> {
        let (mut family, mut at) = (vec![self.id()], 0);
        while let Some(id) = family.get(at) {
            let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
            let children: String =
                threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
            family.extend(children.split_whitespace().map(|id| id.parse::<u32>().unwrap()));
            at += 1;
        }
        family
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGKILL to this process, but not to its children.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn ended(mut self) -> Ran {
        until("the program ends", async || self.has_ended()).await;
        Ran { status: self.child.wait().unwrap(), stdout: self.output(), stderr: self.log() }
    }

    /// A figure of `/proc/<pid>/status`, such as `VmRSS` in KiB. It is 0 once the process
    /// has ended.
    pub fn figure(&self, name: &str) -> u64 {
        Self::figure_of(self.id(), name)
    }

    pub fn figure_of(id: u32, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with(name));
        line.map_or(0, |line| line.split_whitespace().nth(1).unwrap().parse().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- process {}:\n{}",
                self.id(),
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
        self.kill();
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
