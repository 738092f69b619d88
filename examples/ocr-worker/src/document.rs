//! A scanned file, read a page at a time.

use std::{
    collections::HashSet,
    fs::File,
    io::{Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use federation_sdk::JobError;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::tools::{Fault, Language, run};

const DPI: f64 = 300.0;
/// A larger page is rendered at a lower resolution, to bound memory.
const MAX_SIDE_PIXELS: f64 = 10_000.0;
/// Enough of a file to tell its type.
pub const HEAD_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pdf,
    Tiff,
    /// PNG or JPEG.
    Picture,
}

impl Kind {
    /// By content, never by name: Tesseract reads a text file as a list of files to open.
    pub fn of(head: &[u8]) -> Option<Self> {
        match infer::get(head)?.mime_type() {
            "application/pdf" => Some(Self::Pdf),
            "image/tiff" => Some(Self::Tiff),
            "image/png" | "image/jpeg" => Some(Self::Picture),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    bytes: u64,
    modified: i64,
}

pub struct Document {
    /// Absolute, so that no tool takes it for an option or a URL.
    path: PathBuf,
    kind: Kind,
    pub pages: u32,
    pub fingerprint: Fingerprint,
}

fn broken(complaint: String) -> Fault {
    match complaint.contains("Incorrect password") {
        true => Fault::Job("is encrypted, and needs a password".into()),
        false => Fault::Job(format!("is broken: {complaint}")),
    }
}

impl Document {
    pub async fn open(path: &Path) -> Result<Self, Fault> {
        // A file that is missing may be on a mount that is late, so this retries.
        let unreadable = |error| JobError::from(format!("cannot read {path:?}: {error}"));
        let found = path.metadata().map_err(unreadable)?;
        if !found.is_file() {
            return Err(Fault::Job("is not a file".into()));
        }
        let (mut file, mut head) = (File::open(path).map_err(unreadable)?, Vec::new());
        file.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(unreadable)?;
        let kind =
            Kind::of(&head).ok_or(Fault::Job("is not a PDF, TIFF, PNG or JPEG file".into()))?;
        let path = std::path::absolute(path).map_err(unreadable)?;
        let pages = match kind {
            Kind::Pdf => pdf_fact(&path, 1, "Pages:").await?.parse().ok(),
            Kind::Tiff => tiff_pages(file),
            Kind::Picture => Some(1),
        };
        let pages = pages
            .filter(|pages| *pages > 0)
            .ok_or_else(|| broken("its pages cannot be counted".into()))?;
        Ok(Self {
            path,
            kind,
            pages,
            fingerprint: Fingerprint { bytes: found.len(), modified: found.mtime() },
        })
    }

    /// `page` counts from 1.
    pub async fn read_page(&self, page: u32, language: &Language) -> Result<Vec<u8>, Fault> {
        let text = match self.kind {
            Kind::Pdf => {
                let (dpi, page) = (self.resolution(page).await?, page.to_string());
                let mut render = Command::new("pdftoppm");
                render.args(["-gray", "-r", &dpi, "-f", &page, "-l", &page]).arg(&self.path);
                let image = run(&mut render, &[]).await?.map_err(broken)?;
                run(language.tesseract("stdin").args(["--dpi", &dpi]), &image).await?
            }
            Kind::Tiff => {
                let which = format!("tessedit_page_number={}", page - 1);
                run(language.tesseract(&self.path).args(["-c", &which]), &[]).await?
            }
            Kind::Picture => run(&mut language.tesseract(&self.path), &[]).await?,
        };
        text.map_err(broken)
    }

    async fn resolution(&self, page: u32) -> Result<String, Fault> {
        let corners = pdf_fact(&self.path, page, "MediaBox:").await?;
        let corners: Vec<f64> = corners.split_whitespace().flat_map(str::parse).collect();
        let points = match corners[..] {
            [left, bottom, right, top] => (right - left).max(top - bottom),
            _ => 0.0,
        };
        Ok(DPI.min(MAX_SIDE_PIXELS * 72.0 / points).max(1.0).floor().to_string())
    }
}

/// The last such line counts: a document's title is printed first, and may imitate one.
async fn pdf_fact(path: &Path, page: u32, label: &str) -> Result<String, Fault> {
    let page = page.to_string();
    let facts =
        run(Command::new("pdfinfo").args(["-box", "-f", &page, "-l", &page]).arg(path), &[])
            .await?;
    let facts = String::from_utf8_lossy(&facts.map_err(broken)?).into_owned();
    let fact = facts.lines().rev().find_map(|line| line.split_once(label));
    Ok(fact.map_or("", |(_, value)| value.trim()).to_owned())
}

/// Follows the chain of a TIFF's directories. `None` if it is cut off or loops.
pub fn tiff_pages(mut file: impl Read + Seek) -> Option<u32> {
    let mut read = |at: u64, size: usize| {
        let mut bytes = vec![0; size];
        file.seek(SeekFrom::Start(at))
            .and_then(|_| file.read_exact(&mut bytes))
            .ok()
            .map(|()| bytes)
    };
    let is_little_endian = read(0, 2)? == b"II";
    let mut number = |at, size| {
        let mut bytes = read(at, size)?;
        if is_little_endian {
            bytes.reverse();
        }
        Some(bytes.into_iter().fold(0, |number, byte| number << 8 | u64::from(byte)))
    };
    let (mut seen, mut directory) = (HashSet::new(), number(4, 4)?);
    while directory != 0 {
        seen.insert(directory).then_some(())?;
        let entries = number(directory, 2)?;
        directory = number(directory + 2 + 12 * entries, 4)?;
    }
    seen.len().try_into().ok()
}
