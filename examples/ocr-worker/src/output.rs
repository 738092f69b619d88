//! The output folder.
//!
//! | Path | Holds |
//! |---|---|
//! | `<id>.txt` | a finished job's text |
//! | `<id>.low-confidence.json` | its pages that need checking, if it has any |
//! | `.partial/<id>/` | the pages that an unfinished job has read |
//! | `.failed/<id>` | why a document was refused |

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use federation_sdk::{AtomicFile, JobError, JobId, JobResult};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::recognition::{Confidence, PageText};

#[derive(Serialize, Deserialize)]
pub struct LowConfidencePage {
    pub page: u32,
    confidence: Confidence,
}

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

    fn partial_folder(&self, id: JobId) -> PathBuf {
        self.folder.join(format!(".partial/{id}"))
    }

    /// How many of the first `read` pages are saved here. Pages that another worker read
    /// are missing if it does not share this folder.
    pub fn count_saved_pages(&self, id: JobId, read: u32) -> u32 {
        (1..=read)
            .take_while(|page| self.partial_folder(id).join(page.to_string()).exists())
            .last()
            .unwrap_or(0)
    }

    pub fn save_page(&self, id: JobId, page: u32, read: &PageText) -> JobResult {
        let write = || {
            AtomicFile::write(
                self.confidence_path(id, page),
                serde_json::to_vec(&read.confidence)?,
            )?;
            // The text comes last, because its file marks the page as saved.
            AtomicFile::write(self.partial_folder(id).join(page.to_string()), &read.text)
        };
        write().map_err(|error| self.outage(&error))
    }

    fn confidence_path(&self, id: JobId, page: u32) -> PathBuf {
        self.partial_folder(id).join(format!("{page}.confidence"))
    }

    fn low_confidence_path(&self, id: JobId) -> PathBuf {
        self.folder.join(format!("{id}.low-confidence.json"))
    }

    /// The pages of a finished job whose text needs checking.
    pub fn low_confidence_pages(&self, id: JobId) -> io::Result<Vec<LowConfidencePage>> {
        read_json_or_default(self.low_confidence_path(id))
    }

    fn list_low_confidence_pages(&self, id: JobId, pages: u32) -> io::Result<()> {
        let mut list = Vec::new();
        for page in 1..=pages {
            let confidence: Option<Confidence> =
                read_json_or_default(self.confidence_path(id, page))?;
            let low = confidence.filter(|confidence| confidence.is_low());
            list.extend(low.map(|confidence| LowConfidencePage { page, confidence }));
        }
        if list.is_empty() {
            // An earlier run of the job may have left a list.
            let _ = fs::remove_file(self.low_confidence_path(id));
            return Ok(());
        }
        AtomicFile::write(self.low_confidence_path(id), serde_json::to_vec(&list)?)
    }

    /// Joins the pages, with a form feed between them.
    pub fn assemble(&self, id: JobId, pages: u32) -> JobResult {
        let join = || {
            self.list_low_confidence_pages(id, pages)?;
            let mut text = AtomicFile::create(self.text_path(id))?;
            for page in 1..=pages {
                text.write_all(if page == 1 { b"" } else { b"\x0c" })?;
                io::copy(
                    &mut File::open(self.partial_folder(id).join(page.to_string()))?,
                    &mut text,
                )?;
            }
            text.commit()
        };
        join().map_err(|error| self.outage(&error))?;
        // The text is saved, so a failure to clean up must not fail the job.
        let _ =
            (fs::remove_dir_all(self.partial_folder(id)), fs::remove_file(self.failure_path(id)));
        Ok(())
    }

    /// Saves the cause for the front end. An error is ignored, since the dead-letter queue
    /// has the cause too.
    pub fn record_failure(&self, id: JobId, cause: &str) {
        let _ = AtomicFile::write(self.failure_path(id), cause);
    }

    /// A full or missing disk is an outage: it would fail every job, so it costs no attempt.
    fn outage(&self, error: &io::Error) -> JobError {
        JobError::unavailable(format!("cannot write to {}: {error}", self.folder.display()))
    }
}

/// A file that does not exist gives the default value.
fn read_json_or_default<T: DeserializeOwned + Default>(path: PathBuf) -> io::Result<T> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}
