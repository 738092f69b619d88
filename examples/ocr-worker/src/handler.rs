//! The job, and the handler that reads its document a page at a time.

use std::{path::PathBuf, time::Duration};

use federation_sdk::{Context, Handler, Job, JobError, JobResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    document::{Document, Fingerprint},
    output::Output,
    tools::{Fault, Language},
};

/// A document to read.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "ocr.jobs")]
pub struct Scan {
    /// A PDF, TIFF, PNG or JPEG file that every worker can reach.
    pub path: PathBuf,
    /// Tesseract's name for the language, such as `deu` or `eng+deu`. The default is `eng`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
}

impl Job for Scan {
    const QUEUE: &'static str = "ocr.jobs";
}

/// A job's progress. The text of the pages that it has read is in the output folder.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    pages_read: u32,
    /// If the file no longer matches this, it was replaced and is read from page 1.
    #[serde(rename = "of")]
    fingerprint: Fingerprint,
}

pub struct Reader {
    pub output: Output,
}

impl Handler for Reader {
    type Job = Scan;

    async fn handle(&self, scan: Scan, ctx: &Context) -> JobResult {
        // A cancel drops the reading, which ends the tool that is running.
        let read = tokio::select! {
            biased;
            read = self.read(&scan, ctx) => read,
            () = ctx.cancelled() => return Ok(()),
        };
        match read {
            Ok(()) => Ok(()),
            Err(Fault::Job(cause)) => {
                self.output.record_failure(ctx.id(), &cause);
                Err(JobError::dead_letter(format!("{:?} {cause}", scan.path)))
            }
            Err(Fault::Other(error)) => Err(error),
        }
    }
}

impl Reader {
    async fn read(&self, scan: &Scan, ctx: &Context) -> Result<(), Fault> {
        let id = ctx.id();
        if self.output.text_path(id).exists() {
            return Ok(());
        }
        let language = Language::installed(scan.language.as_deref()).await?;
        let document = Document::open(&scan.path).await?;
        let checkpoint = ctx
            .load_checkpoint::<Checkpoint>()
            .await?
            .filter(|checkpoint| checkpoint.fingerprint == document.fingerprint);
        let pages_read = self
            .output
            .count_saved_pages(id, checkpoint.map_or(0, |checkpoint| checkpoint.pages_read));
        ctx.progress(pages_read.into(), document.pages.into());

        for page in pages_read + 1..=document.pages {
            let text = document.read_page(page, &language).await?;
            self.output.save_page(id, page, &text)?;
            ctx.save_checkpoint(&Checkpoint {
                pages_read: page,
                fingerprint: document.fingerprint,
            })
            .await?;
            ctx.progress(page.into(), document.pages.into());
            tracing::info!(page, of = document.pages, "page read");
            if let Some(confidence) = text.low_confidence() {
                tracing::warn!(page, %confidence, "low confidence: check this page's text");
            }
            // A stopping worker hands the job back, and another resumes at the checkpoint.
            if ctx.is_stopping() && ctx.keeps_checkpoints() && page < document.pages {
                return Err(JobError::snooze(Duration::ZERO).into());
            }
        }
        Ok(self.output.assemble(id, document.pages)?)
    }
}
