//! A private Postgres: the installed server, run from a folder of its own on loopback.

use std::{
    env, fs,
    os::unix::{
        fs::{DirBuilderExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use serde::{Deserialize, Serialize};

use super::server::{Lifetime, PidFile, Server, free_port, output_of, secret};
use crate::error::{Error, ErrorKind};

const SERVER: &str = "postgres";
/// The user that runs the server when we are root, since Postgres refuses to run as root.
const NOBODY: u32 = 65_534;

/// What stays the same when the database is started again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Postgres {
    port: u16,
    password: String,
    folder: PathBuf,
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Postgres {
    /// Picks a port and a password. The files go in `folder` or, for root, in
    /// the system's temporary folder, where the server's user can reach them.
    pub fn new(folder: &Path) -> Result<Self, Error> {
        let folder = match is_root() {
            true => env::temp_dir().join(format!("federation-postgres-{}", secret())),
            false => std::path::absolute(folder).map_err(Error::system("find the folder"))?,
        };
        Ok(Self { port: free_port()?, password: secret(), folder })
    }

    /// The database's URL, with the password.
    pub fn url(&self) -> String {
        format!("postgres://federation:{}@127.0.0.1:{}/postgres", self.password, self.port)
    }

    fn tool(&self, name: &str) -> Result<Command, Error> {
        let mut command = Command::new(find_tools()?.join(name));
        command.env_clear().env("LC_ALL", "C").current_dir(&self.folder);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }

    fn make_folder(&self) -> Result<(), Error> {
        let prepare = || {
            fs::DirBuilder::new().mode(0o700).create(&self.folder)?;
            fs::write(self.folder.join("password"), &self.password)?;
            let owner = is_root().then_some(NOBODY);
            chown(self.folder.join("password"), owner, owner)?;
            chown(&self.folder, owner, owner)
        };
        prepare().map_err(Error::system(format_args!("make {}", self.folder.display())))
    }

    /// Makes it a copy of `primary`, which it follows once it is started.
    pub(super) fn follow(&mut self, primary: &Self) -> Result<(), Error> {
        self.password.clone_from(&primary.password);
        let mut copy = self.tool("pg_basebackup")?;
        self.make_folder()?;
        output_of(copy.args(["-D", "data", "-R", "-c", "fast", "-d", &primary.url()])).map(drop)
    }

    fn initialise(&self) -> Result<(), Error> {
        let mut initdb = self.tool("initdb")?;
        self.make_folder()?;
        initdb.args(["-D", "data", "-U", "federation", "--pwfile=password", "-E", "UTF8"]);
        let made = output_of(initdb.args(["--auth=scram-sha-256", "--no-sync"]));
        made.map(drop).inspect_err(|_| self.remove())
    }

    /// Starts the server and waits until it takes connections.
    pub fn start(&self, lifetime: Lifetime) -> Result<Server, Error> {
        if !self.folder.exists() {
            self.initialise()?;
        }
        let port = self.port.to_string();
        let mut postgres = self.tool("postgres")?;
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-p", &port, "-k", ""]);
        // Shared memory is mapped from files in the data folder, so that a killed server
        // leaks none.
        postgres.args(["-c", "dynamic_shared_memory_type=mmap"]);
        // Each worker takes a few, and the default of 100 is soon reached.
        postgres.args(["-c", "max_connections=900"]);
        let mut server = Server::spawn(&mut postgres, &self.folder, SERVER, lifetime)?;
        let mut probe = self.tool("pg_isready")?;
        probe.args(["-h", "127.0.0.1", "-p", &port, "-U", "federation", "-d", "postgres"]);
        server.wait_until(|| output_of(&mut probe).is_ok())?;
        Ok(server)
    }

    /// Whether its server runs.
    pub fn is_running(&self) -> bool {
        PidFile::of(&self.folder, SERVER).running().is_some()
    }

    /// Stops its server, if that runs.
    pub fn stop(&self) {
        PidFile::of(&self.folder, SERVER).stop();
    }

    /// Deletes its data.
    pub fn remove(&self) {
        // The error is ignored, because the folder may be gone already.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Debian keeps the server's programs off `PATH`, in a folder for each version.
fn find_tools() -> Result<PathBuf, Error> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    debian.sort();
    let on_path = which::which("initdb").ok().and_then(|it| Some(it.parent()?.to_owned()));
    let mut folders = debian.into_iter().rev().chain(on_path);
    folders.find(|folder| folder.join("initdb").is_file()).ok_or_else(|| {
        let text =
            "Postgres was not found: install it (apt install postgresql), or put initdb on PATH";
        Error::new(ErrorKind::System, text)
    })
}
