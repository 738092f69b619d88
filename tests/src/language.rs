//! Starts the drill, or any app, in one of the three languages.

use std::{path::Path, process::Command};

use crate::{Site, binary, project_file};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    Node,
}

impl Language {
    /// A drill worker with `slots` on the drill's queue, and one on `other`.
    pub fn drill(self, site: &Site, slots: usize, other: &str) -> Command {
        let script = match self {
            Self::Rust => return site.command(&format!("drill-worker 1 {slots} {other}")),
            Self::Python => "federation-python/tests/drill.py",
            Self::Node => "federation-node/test/drill.js",
        };
        let mut command = self.app(site, "", &project_file(script));
        command.arg(slots.to_string()).args(other.split_whitespace());
        command
    }

    /// `fedctl work --app` with `arguments`, on the package's source in this checkout.
    pub fn app(self, site: &Site, arguments: &str, script: &Path) -> Command {
        let interpreter = if self == Self::Node { "node" } else { "/usr/bin/python3 -B" };
        let mut command = site.command(&format!("fedctl work --app {arguments} -- {interpreter}"));
        command.arg(script).env("PYTHONPATH", project_file("federation-python/src"));
        command.env("FEDERATION_FEDCTL", binary("fedctl"));
        command
    }
}
