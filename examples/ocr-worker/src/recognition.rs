//! Has Tesseract read one page, and say how sure it is.

use std::{fmt, path::Path};

use tokio::process::Command;

use crate::{
    pdf,
    raster::Raster,
    tools::broken,
    tools::{Fault, Language, run},
};

/// Clean print scores over 90, and print that is upside down under 50.
const LOW_CONFIDENCE: u8 = 70;
/// Tesseract finds the rotation of a page with more text than this by itself.
const SHORT_PAGE_BYTES: usize = 200;
/// A row of Tesseract's `tsv` output ends with a word's confidence and the word.
const TSV_COLUMNS: usize = 12;

/// Tesseract's confidence in a page, from 0 to 100: the mean over its characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Confidence(u8);

impl Confidence {
    pub fn is_low(self) -> bool {
        self.0 < LOW_CONFIDENCE
    }
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub struct PageText {
    pub text: String,
    /// `None` if the page has no words.
    pub confidence: Option<Confidence>,
}

impl PageText {
    /// Separates Tesseract's `txt` and `tsv` outputs, which share its standard output.
    fn parse(output: &str) -> Self {
        let (mut text, mut score, mut characters) = (String::new(), 0.0, 0.0);
        for line in output.split_inclusive('\n') {
            let cells: Vec<&str> = line.split('\t').collect();
            if cells.len() != TSV_COLUMNS {
                text.push_str(line);
            } else if let [.., confidence, word] = cells[..]
                && let Ok(confidence) = confidence.parse::<f64>()
            {
                let length = word.trim().chars().count() as f64;
                (score, characters) = (score + confidence * length, characters + length);
            }
        }
        let confidence = (characters > 0.0).then(|| Confidence((score / characters) as u8));
        Self { text, confidence }
    }

    pub fn low_confidence(&self) -> Option<Confidence> {
        self.confidence.filter(|confidence| confidence.is_low())
    }
}

pub enum PageImage<'a> {
    Rendered(Raster),
    /// `index` counts from 0, and is given only for a TIFF.
    InFile {
        path: &'a Path,
        index: Option<u32>,
    },
}

impl PageImage<'_> {
    pub async fn read(self, language: &Language) -> Result<PageText, Fault> {
        let page = self.recognise(language).await?;
        if page.low_confidence().is_none() || page.text.len() > SHORT_PAGE_BYTES {
            return Ok(page);
        }
        // Tesseract needs several lines to tell that a page is upside down.
        let rotated = PageImage::Rendered(self.into_raster(language).await?.rotated());
        let rotated = rotated.recognise(language).await?;
        Ok(if rotated.confidence.is_some_and(|it| !it.is_low()) { rotated } else { page })
    }

    async fn recognise(&self, language: &Language) -> Result<PageText, Fault> {
        let (mut command, input) = self.tesseract(language);
        let output = run(command.args(["txt", "tsv"]), input).await?.map_err(broken)?;
        Ok(PageText::parse(&String::from_utf8_lossy(&output)))
    }

    /// Decodes an image file by having Tesseract wrap it in a PDF, which Poppler renders.
    /// That spares this program a decoder for each image format.
    async fn into_raster(self, language: &Language) -> Result<Raster, Fault> {
        // Wrapping and rendering at the same resolution keeps the number of pixels.
        const DPI: u32 = 300;
        if let Self::Rendered(raster) = self {
            return Ok(raster);
        }
        let (mut command, input) = self.tesseract(language);
        let wrapped = run(command.args(["--dpi", &DPI.to_string(), "pdf"]), input).await?;
        pdf::render_bytes(&wrapped.map_err(broken)?, DPI).await
    }

    /// The command for this page, and its standard input.
    fn tesseract(&self, language: &Language) -> (Command, &[u8]) {
        match self {
            Self::Rendered(Raster { pgm, dpi }) => {
                let mut command = language.tesseract("stdin");
                command.args(["--dpi", &dpi.to_string()]);
                (command, pgm)
            }
            Self::InFile { path, index } => {
                let mut command = language.tesseract(path);
                if let Some(index) = index {
                    command.args(["-c", &format!("tessedit_page_number={index}")]);
                }
                (command, &[])
            }
        }
    }
}
