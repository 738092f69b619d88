//! The `edgar.filings` job: downloads one filing.

use std::{io::Write, path::PathBuf};

use federation_sdk::{AtomicFile, Context, Handler, Job, JobError, JobResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    edgar::Edgar,
    ids::{Accession, Cik},
};

/// A filing to download.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "edgar.filings")]
pub struct Filing {
    /// The company that it is filed under. The accession number may start with another's.
    pub cik: Cik,
    pub accession: Accession,
    /// Such as `10-K`. For people only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub form: Option<String>,
}

impl Filing {
    /// The job's key. SEC lists one filing under each company that it concerns, and each
    /// needs a job of its own. The key leaves out a CIK that the accession number starts with.
    pub fn key(&self) -> String {
        match self.accession.was_submitted_by(self.cik) {
            true => self.accession.to_string(),
            false => format!("{}/{}", self.cik, self.accession),
        }
    }
}

impl Job for Filing {
    const QUEUE: &'static str = "edgar.filings";
}

/// A filing's result.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub bytes: u64,
}

pub struct Downloader {
    pub edgar: Edgar,
    pub output_dir: PathBuf,
}

impl Handler for Downloader {
    type Job = Filing;

    async fn handle(&self, Filing { cik, accession, .. }: Filing, ctx: &Context) -> JobResult {
        let path = self.output_dir.join(format!("{cik}/{accession}.txt"));
        if let Ok(file) = path.metadata() {
            return ctx.set_result(&Saved { bytes: file.len() });
        }
        let outage = |error| {
            JobError::unavailable(format!("cannot write to {}: {error}", self.output_dir.display()))
        };
        let mut reply = self.edgar.archive(&format!("{cik}/{}", accession.archive_path())).await?;
        let mut file = AtomicFile::create(&path).map_err(outage)?;
        let mut bytes = 0;
        // A download that is cut short is an error here, and leaves no file.
        while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
            file.write_all(&chunk).map_err(outage)?;
            bytes += chunk.len() as u64;
        }
        file.commit().map_err(outage)?;
        ctx.set_result(&Saved { bytes })
    }
}
