use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// A job's output file. It appears whole or not at all, and is on disk before
/// the job is acked.
///
/// Until [`commit`](Self::commit) the bytes go to a hidden `.part-*` file
/// beside the target, which is removed if this is dropped.
#[derive(Debug)]
pub struct AtomicFile {
    temporary: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// Opens the file for writing, and makes its folder if that is missing.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        fs::create_dir_all(folder_of(&path))?;
        // A temporary file is private by default. This mode leaves it to the umask, as for any file.
        let mode = Permissions::from_mode(0o666);
        let temporary = tempfile::Builder::new()
            .prefix(".part-")
            .permissions(mode)
            .tempfile_in(folder_of(&path))?;
        Ok(Self { temporary, path })
    }

    /// Writes a whole file.
    pub fn write(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let mut file = Self::create(path)?;
        file.write_all(bytes.as_ref())?;
        file.commit()
    }

    /// Syncs the file to disk and moves it to its path, replacing any file that is there.
    pub fn commit(self) -> io::Result<()> {
        self.temporary.as_file().sync_all()?;
        self.temporary.persist(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.temporary.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.temporary.flush()
    }
}
