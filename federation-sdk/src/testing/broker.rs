//! A private RabbitMQ for an author's integration tests.

use std::fmt;

use tempfile::TempDir;

use super::{
    node::{Identity, Node, Setup},
    server::Lifetime,
};
use crate::{config::Config, error::Error};

/// A real RabbitMQ for integration tests, on loopback, in a temporary folder.
///
/// It runs the installed server, or the `rabbitmq-server` script that
/// `FEDERATION_RABBITMQ_SERVER` names. It ends when this is dropped or the test
/// process dies. Booting takes some seconds, so share one between tests and
/// give each test a queue of its own.
pub struct TestBroker {
    node: Node,
    config: Config,
    _folder: TempDir,
}

impl TestBroker {
    /// Boots a broker that has these work queues and all that they need.
    /// Blocks until it is up.
    pub fn start(queues: &[&str]) -> Result<Self, Error> {
        let mut setup = Setup::default();
        for queue in queues {
            setup.definitions.add_queue(&queue.parse()?);
        }
        let folder = TempDir::with_prefix("federation-").map_err(Error::system("make a folder"))?;
        let mut node = Node::create(folder.path(), Identity::new()?, &setup, Lifetime::Tethered)?;
        node.start()?;
        let variables = std::collections::HashMap::from(node.identity.variables());
        let config = Config::from_lookup(|name| variables.get(name).cloned())?;
        Ok(Self { node, config, _folder: folder })
    }

    /// The configuration for workers and publishers in the test's own process.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// The environment variables that point a child process at this broker.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        self.node.identity.variables().into()
    }

    /// Sends SIGKILL to the broker. Its data stays.
    pub fn kill(&mut self) {
        self.node.kill();
    }

    /// Kills the broker if it runs, and boots it again on the same ports and data.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.node.kill();
        self.node.start()
    }
}

impl fmt::Debug for TestBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestBroker").field("config", &self.config).finish_non_exhaustive()
    }
}
