//! Reads and edits definitions files.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use federation_sdk::{
    AtomicFile, QueueName,
    internal::{Definitions, Table},
};

use crate::input::read_text;

/// The objects in `file` that are meant for `vhost`, or else the built-in ones.
/// A file that describes one vhost serves for any.
pub(super) fn load(file: Option<&Path>, vhost: &str) -> Result<Definitions> {
    let Some(path) = file else { return Ok(Definitions::built_in()) };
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

/// Makes a file with the exchanges, the policies and these queues alone.
pub fn init(path: &Path, queues: &[QueueName]) -> Result<()> {
    ensure!(
        !path.exists(),
        "{} exists already: add to it with `fedctl topology add-queue`",
        path.display()
    );
    let mut definitions = Definitions::without_queues();
    queues.iter().for_each(|queue| definitions.add_queue(queue));
    write(path, &definitions)
}

/// Adds a queue to the file, and returns whether the file changed. A missing file starts
/// from the built-in definitions.
pub fn add_queue(path: &Path, queue: &QueueName) -> Result<bool> {
    let found = path.exists().then(|| read(path)).transpose()?;
    let mut wanted = found.clone().unwrap_or_else(Definitions::built_in);
    wanted.add_queue(queue);
    let is_changed = found.as_ref() != Some(&wanted);
    if is_changed {
        write(path, &wanted)?;
    }
    Ok(is_changed)
}

fn vhost_of(object: &Table) -> Option<&str> {
    object.get("vhost")?.as_str()
}

fn read(path: &Path) -> Result<Definitions> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} is not a definitions file", path.display()))
}

fn write(path: &Path, definitions: &Definitions) -> Result<()> {
    let text = serde_json::to_string_pretty(definitions)? + "\n";
    // An existing file keeps its mode, because it may hold password hashes. A symlink is followed.
    let target = path.canonicalize().unwrap_or(path.to_owned());
    let mode = target.metadata().map(|found| found.permissions());
    AtomicFile::write(&target, text)
        .and_then(|()| mode.map_or(Ok(()), |mode| std::fs::set_permissions(&target, mode)))
        .with_context(|| format!("cannot write {}", path.display()))
}
