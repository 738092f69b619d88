//! A private PgBouncer.

use std::{
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use federation_sdk::internal::dev::{free_port, listens};
use tempfile::TempDir;

use crate::{Database, Process, until};

/// The system's PgBouncer, with `settings`, in front of `database`. Returns its URL.
pub async fn pgbouncer(database: &Database, folder: &TempDir, settings: &str) -> (Process, String) {
    let (port, url) = (free_port().unwrap(), database.url());
    let password = url.split([':', '@']).nth(2).unwrap();
    let (users, ini) = (folder.path().join("users"), folder.path().join(format!("{port}.ini")));
    std::fs::write(&users, format!("\"federation\" \"{password}\"")).unwrap();
    let text = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = md5\nauth_file = {}\n{settings}\n",
        database.port(),
        users.display(),
    );
    std::fs::write(&ini, text).unwrap();
    std::fs::set_permissions(folder, PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = Command::new("pgbouncer");
    command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin").arg(ini);
    if rustix::process::geteuid().is_root() {
        // PgBouncer refuses to run as root.
        command.uid(65_534).gid(65_534);
    }
    let process = Process::start(&mut command);
    until("PgBouncer listens", async || listens(port)).await;
    (process, database.url_at(port))
}
