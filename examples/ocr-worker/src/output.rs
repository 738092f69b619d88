//! The output folder: `<id>.txt` for each finished job, and hidden folders for
//! the pages of unfinished ones and the causes of failed ones.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use federation_sdk::{AtomicFile, JobError, JobId, JobResult};

#[derive(Clone)]
pub struct Output {
    folder: PathBuf,
}

impl Output {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn text_path(&self, id: JobId) -> PathBuf {
        self.folder.join(format!("{id}.txt"))
    }

    pub fn failure_path(&self, id: JobId) -> PathBuf {
        self.folder.join(format!(".failed/{id}"))
    }

    fn pages(&self, id: JobId) -> PathBuf {
        self.folder.join(format!(".partial/{id}"))
    }

    /// How many of the first `read` pages are here. Another worker's may not be.
    pub fn pages_kept(&self, id: JobId, read: u32) -> u32 {
        (1..=read)
            .take_while(|page| self.pages(id).join(page.to_string()).exists())
            .last()
            .unwrap_or(0)
    }

    pub fn keep_page(&self, id: JobId, page: u32, text: &[u8]) -> JobResult {
        AtomicFile::write(self.pages(id).join(page.to_string()), text)
            .map_err(|error| self.outage(&error))
    }

    /// Joins the pages, with a form feed between them.
    pub fn assemble(&self, id: JobId, pages: u32) -> JobResult {
        let join = || {
            let mut text = AtomicFile::create(self.text_path(id))?;
            for page in 1..=pages {
                text.write_all(if page == 1 { b"" } else { b"\x0c" })?;
                io::copy(&mut File::open(self.pages(id).join(page.to_string()))?, &mut text)?;
            }
            text.commit()
        };
        join().map_err(|error| self.outage(&error))?;
        // The text is safe, so leftovers are no reason to fail.
        let _ = (fs::remove_dir_all(self.pages(id)), fs::remove_file(self.failure_path(id)));
        Ok(())
    }

    /// For the front end. The dead-letter queue has the cause in any case.
    pub fn note_failure(&self, id: JobId, cause: &str) {
        let _ = AtomicFile::write(self.failure_path(id), cause);
    }

    /// A full or missing disk would fail every job alike.
    fn outage(&self, error: &io::Error) -> JobError {
        JobError::unavailable(format!("cannot write to {}: {error}", self.folder.display()))
    }
}
