//! Writes bad records to a file in the input's format, to be mended and submitted.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufWriter, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use federation_sdk::AtomicFile;

use super::format::Format;
use crate::{output::tell, spreadsheet};

/// The column that says why a row was rejected. A table that has it is read as a rejects file.
pub(super) const REASON_COLUMN: &str = "fedctl_rejected";
/// How many of a table's reasons are printed. The file has them all.
const MAX_REASONS_SHOWN: u64 = 20;

/// A record as the input has it: a row's cells, or one part with the JSON text.
pub(super) type Original = Vec<Vec<u8>>;

pub(super) struct Rejects {
    path: PathBuf,
    format: Format,
    file: BufWriter<AtomicFile>,
    delimiter: u8,
    count: u64,
}

impl Rejects {
    /// `sources` are the files that are being read, which it must not replace.
    pub(super) fn create(path: &Path, format: Format, sources: &[&Path]) -> Result<Self> {
        let name = path.display();
        ensure!(path != Path::new("-"), "--rejects needs the name of a file");
        if let Some(named) = Format::of_extension(path)
            && named.is_table() != format.is_table()
        {
            let extension = format.extension();
            bail!("--rejects {name} would hold {}: name it .{extension}", extension.to_uppercase());
        }
        if let Ok(existing) = fs::metadata(path) {
            ensure!(existing.is_file(), "--rejects {name} is not a regular file");
            let is_same = |it: Metadata| (it.dev(), it.ino()) == (existing.dev(), existing.ino());
            ensure!(
                !sources.iter().any(|source| metadata(source).is_ok_and(is_same)),
                "--rejects {name} would overwrite a file that is being read: give another name"
            );
        }
        // A symbolic link is followed, as it is by a shell's redirection.
        let file = AtomicFile::create(fs::canonicalize(path).unwrap_or(path.to_owned()));
        let file = BufWriter::new(file.with_context(|| cannot_write(path))?);
        Ok(Self { path: path.to_owned(), format, file, delimiter: b',', count: 0 })
    }

    pub(super) fn begin_table(&mut self, delimiter: u8, header: &Original) -> Result<()> {
        self.delimiter = delimiter;
        // Without a byte-order mark, Excel would not read the file as UTF-8.
        let written = self.file.write_all("\u{feff}".as_bytes());
        let written = written.and_then(|()| self.write_row(REASON_COLUMN, header));
        written.with_context(|| cannot_write(&self.path))
    }

    pub(super) fn add(&mut self, reason: &str, record: &Original) -> Result<()> {
        self.count += 1;
        // JSON has no place for a reason, so every one is printed.
        if self.count <= MAX_REASONS_SHOWN || !self.format.is_table() {
            tell(format!("Rejected {reason}"));
        }
        let written = match self.format {
            Format::Csv | Format::Tsv => self.write_row(reason, record),
            Format::Jsonl => self.file.write_all(&[&record.concat(), &b"\n"[..]].concat()),
            Format::Json => {
                let before = if self.count == 1 { b"[\n" } else { b",\n" };
                self.file.write_all(&[before, record.concat().trim_ascii()].concat())
            }
        };
        written.with_context(|| cannot_write(&self.path))
    }

    /// The reason comes first, because a bad row may have too few cells or too many.
    fn write_row(&mut self, reason: &str, cells: &Original) -> io::Result<()> {
        let cells = [reason.as_bytes()].into_iter().chain(cells.iter().map(Vec::as_slice));
        self.file.write_all(&spreadsheet::row(self.delimiter, cells)?)
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// Puts the file in its place. With no bad record it makes none, but it does replace an
    /// earlier run's file, whose records would otherwise pass for this run's.
    pub(super) fn save(mut self) -> Result<()> {
        if self.count == 0 && !self.path.exists() {
            return Ok(());
        }
        let end: &[u8] = match (self.format, self.count) {
            (Format::Json, 0) => b"[]\n",
            (Format::Json, _) => b"\n]\n",
            _ => b"",
        };
        let saved = self.file.write_all(end).and_then(|()| self.file.into_inner()?.commit());
        saved.with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Standard input may be a file too.
fn metadata(source: &Path) -> io::Result<Metadata> {
    match source.to_str() {
        Some("-") => File::from(io::stdin().as_fd().try_clone_to_owned()?).metadata(),
        _ => fs::metadata(source),
    }
}

#[cfg(test)]
mod tests;
