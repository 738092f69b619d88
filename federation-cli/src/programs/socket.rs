//! A Unix socket in a folder that only this user can enter.

use std::{
    env,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Once,
};

use tempfile::TempDir;
use tokio::net::UnixListener;

const FOLDER_PREFIX: &str = "fedctl-socket-";
const FILE_NAME: &str = "socket";

/// Dropping it removes its folder.
pub(super) struct SocketFile {
    folder: TempDir,
    /// A lock on the folder, which shows other workers that it is in use.
    _lock: File,
}

impl SocketFile {
    /// A socket's path holds only about 100 bytes, so a long `TMPDIR` is passed over.
    pub(super) fn listen() -> io::Result<(Self, UnixListener)> {
        static CLEAN_UP: Once = Once::new();
        let places = [env::temp_dir(), "/tmp".into(), "/dev/shm".into()];
        CLEAN_UP.call_once(|| places.iter().for_each(|place| remove_abandoned(place)));
        let [first, others @ ..] = &places;
        Self::listen_in(first).or_else(|error| {
            others.iter().find_map(|place| Self::listen_in(place).ok()).ok_or_else(|| {
                let advice = "set TMPDIR to a writable folder with a short path";
                io::Error::other(format!("cannot make the program's socket: {error}: {advice}"))
            })
        })
    }

    fn listen_in(place: &Path) -> io::Result<(Self, UnixListener)> {
        let folder = tempfile::Builder::new()
            .prefix(FOLDER_PREFIX)
            .rand_bytes(12)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(place)?;
        let lock = File::open(&folder)?;
        lock.try_lock()?;
        let file = Self { folder, _lock: lock };
        let listener = UnixListener::bind(file.path())?;
        fs::set_permissions(file.path(), Permissions::from_mode(0o600))?;
        Ok((file, listener))
    }

    pub(super) fn path(&self) -> PathBuf {
        self.folder.path().join(FILE_NAME)
    }
}

/// Removes the sockets of workers that were killed.
fn remove_abandoned(place: &Path) {
    for entry in fs::read_dir(place).into_iter().flatten().flatten() {
        let (folder, socket) = (entry.path(), entry.path().join(FILE_NAME));
        // A worker locks its folder before it makes the socket, so a new folder is never taken.
        if entry.file_name().to_string_lossy().starts_with(FOLDER_PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && socket.exists()
            && File::open(&folder).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            // Another worker may be removing it too.
            let _ = fs::remove_file(socket).and_then(|()| fs::remove_dir(folder));
        }
    }
}
