//! A private Postgres for an author's integration tests.

use std::fmt;

use tempfile::TempDir;

use super::{
    postgres::Postgres,
    server::{Lifetime, Server},
};
use crate::error::Error;

/// A real, empty Postgres for integration tests, on loopback, in a temporary
/// folder. It runs the installed server, and ends when this is dropped or the
/// test process dies.
pub struct TestDatabase {
    postgres: Postgres,
    server: Option<Server>,
    _folder: TempDir,
}

impl TestDatabase {
    /// Starts the server, and blocks until it is up.
    pub fn start() -> Result<Self, Error> {
        let mut database = Self::unstarted()?;
        database.restart().map(|()| database)
    }

    fn unstarted() -> Result<Self, Error> {
        let folder = TempDir::with_prefix("federation-").map_err(Error::system("make a folder"))?;
        Ok(Self {
            postgres: Postgres::new(&folder.path().join("postgres"))?,
            server: None,
            _folder: folder,
        })
    }

    /// The URL, with its password.
    pub fn url(&self) -> String {
        self.postgres.url()
    }

    /// Stops the server and cuts its clients off. Its data stays.
    pub fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            server.stop();
        }
    }

    /// Stops the server if it runs, and starts it again on the same port and data.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.stop();
        self.server = Some(self.postgres.start(Lifetime::Tethered)?);
        Ok(())
    }
}

/// Starts a server that streams the changes of `primary`.
pub fn start_standby(primary: &TestDatabase) -> Result<TestDatabase, Error> {
    let mut standby = TestDatabase::unstarted()?;
    standby.postgres.follow(&primary.postgres)?;
    standby.restart().map(|()| standby)
}

/// Ends the server with SIGKILL.
pub fn kill_database(database: &mut TestDatabase) {
    database.server = None;
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        self.stop();
        self.postgres.remove();
    }
}

impl fmt::Debug for TestDatabase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestDatabase").finish_non_exhaustive()
    }
}
