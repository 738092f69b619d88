//! How this process names itself to the broker and in a job's history.

use std::sync::LazyLock;

use uuid::Uuid;

/// The executable's name.
pub(crate) static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().map_or("unknown".into(), |name| name.to_string_lossy().into_owned())
});

/// `program@host:pid`. Containers and restarts can give several processes one name.
pub(crate) static PROCESS: LazyLock<String> =
    LazyLock::new(|| format!("{}@{}:{}", *PROGRAM, host_name(), std::process::id()));

/// An id that no other process has.
pub(crate) static PROCESS_ID: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

/// The client property that carries the id of this process on every connection to the broker.
pub const PROCESS_ID_PROPERTY: &str = "federation_process";

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Who the changes that are made with `config` are recorded under.
#[cfg(feature = "postgres")]
pub(crate) fn actor(config: &crate::config::Config) -> &str {
    config.actor.as_deref().unwrap_or(&PROCESS)
}
