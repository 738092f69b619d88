//! How this process names itself to the broker and in a job's history.

use std::sync::LazyLock;

/// The executable's name.
pub(crate) static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().map_or("unknown".into(), |name| name.to_string_lossy().into_owned())
});

/// `program@host:pid`.
pub(crate) static PROCESS: LazyLock<String> = LazyLock::new(|| {
    let system = rustix::system::uname();
    format!("{}@{}:{}", *PROGRAM, system.nodename().to_string_lossy(), std::process::id())
});
