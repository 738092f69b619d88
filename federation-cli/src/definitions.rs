//! Definitions files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use federation_sdk::{
    AtomicFile,
    internal::{Definitions, Table},
};

use crate::input::read_text;

/// Where a command takes the definitions from.
#[derive(clap::Args)]
pub struct Source {
    /// A definitions file [default: the built-in definitions]
    #[arg(long, value_name = "F")]
    pub file: Option<PathBuf>,
}

impl Source {
    /// The objects meant for `vhost`. A file that describes one vhost serves for any.
    pub fn load(&self, vhost: &str) -> Result<Definitions> {
        let Some(path) = &self.file else { return Ok(Definitions::built_in()) };
        let mut file = read(path)?;
        let queues = file.queues.iter().map(|queue| &queue.other);
        let others = queues.chain(file.exchanges.iter().map(|exchange| &exchange.other));
        let others = others.chain(file.policies.iter().map(|policy| &policy.other));
        let vhosts: std::collections::BTreeSet<_> = others.filter_map(vhost_of).collect();
        if vhosts.len() > 1 {
            let is_ours = |other: &Table| vhost_of(other).is_none_or(|name| name == vhost);
            file.policies.retain(|policy| is_ours(&policy.other));
            file.exchanges.retain(|exchange| is_ours(&exchange.other));
            file.queues.retain(|queue| is_ours(&queue.other));
            file.bindings.retain(|binding| is_ours(&binding.other));
        }
        if file.queues.is_empty() && file.exchanges.is_empty() && file.policies.is_empty() {
            bail!("{} has no queues, exchanges or policies for this vhost", path.display());
        }
        Ok(file)
    }
}

fn vhost_of(object: &Table) -> Option<&str> {
    object.get("vhost")?.as_str()
}

pub fn read(path: &Path) -> Result<Definitions> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} is not a definitions file", path.display()))
}

pub fn write(path: &Path, definitions: &Definitions) -> Result<()> {
    let text = serde_json::to_string_pretty(definitions)? + "\n";
    // An existing file keeps its mode, and a link its target: it may hold password hashes.
    let target = path.canonicalize().unwrap_or(path.to_owned());
    let mode = target.metadata().map(|found| found.permissions());
    AtomicFile::write(&target, text)
        .and_then(|()| mode.map_or(Ok(()), |mode| std::fs::set_permissions(&target, mode)))
        .with_context(|| format!("cannot write {}", path.display()))
}
