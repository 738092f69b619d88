//! A scanned file, read a page at a time.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use federation_sdk::JobError;
use serde::{Deserialize, Serialize};

use crate::{
    file_type::{FileType, HEAD_BYTES, SUPPORTED},
    pdf,
    recognition::{PageImage, PageText},
    tiff,
    tools::{Fault, Language, broken},
};

/// A file's size and modification time, which show whether it has been replaced.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    bytes: u64,
    modified: i64,
}

pub struct Document {
    /// Absolute, so that no tool takes it for an option or a URL.
    path: PathBuf,
    file_type: FileType,
    pub pages: u32,
    pub fingerprint: Fingerprint,
}

impl Document {
    pub async fn open(path: &Path) -> Result<Self, Fault> {
        // A missing file may be on a volume that is not mounted yet, so the job is retried.
        let unreadable = |error| JobError::from(format!("cannot read {path:?}: {error}"));
        let found = path.metadata().map_err(unreadable)?;
        if !found.is_file() {
            return Err(Fault::Job("is not a file".into()));
        }
        let (mut file, mut head) = (File::open(path).map_err(unreadable)?, Vec::new());
        file.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(unreadable)?;
        let file_type =
            FileType::of(&head).ok_or_else(|| Fault::Job(format!("is not a {SUPPORTED} file")))?;
        let path = std::path::absolute(path).map_err(unreadable)?;
        let pages = match file_type {
            FileType::Pdf => pdf::count_pages(&path).await?,
            FileType::Tiff => tiff::count_pages(file),
            FileType::SingleImage => Some(1),
        };
        let pages = pages
            .filter(|pages| *pages > 0)
            .ok_or_else(|| broken("its pages cannot be counted".into()))?;
        Ok(Self {
            path,
            file_type,
            pages,
            fingerprint: Fingerprint { bytes: found.len(), modified: found.mtime() },
        })
    }

    /// `page` counts from 1.
    pub async fn read_page(&self, page: u32, language: &Language) -> Result<PageText, Fault> {
        let path = &self.path;
        let image = match self.file_type {
            FileType::Pdf => PageImage::Rendered(pdf::render_page(path, page).await?),
            FileType::Tiff => PageImage::InFile { path, index: Some(page - 1) },
            FileType::SingleImage => PageImage::InFile { path, index: None },
        };
        image.read(language).await
    }
}
