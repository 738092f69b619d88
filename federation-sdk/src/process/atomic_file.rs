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
    draft: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts the file, and makes its folder if that is missing.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        fs::create_dir_all(folder_of(&path))?;
        // The umask applies, as it does to any other output.
        let mode = Permissions::from_mode(0o666);
        let draft = tempfile::Builder::new()
            .prefix(".part-")
            .permissions(mode)
            .tempfile_in(folder_of(&path))?;
        Ok(Self { draft, path })
    }

    /// Writes a whole file.
    pub fn write(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let mut file = Self::create(path)?;
        file.write_all(bytes.as_ref())?;
        file.commit()
    }

    /// Puts the file in place, over any that is there.
    pub fn commit(self) -> io::Result<()> {
        self.draft.as_file().sync_all()?;
        self.draft.persist(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}
