//! The errors and payloads of a snapshot's jobs. They are kept in a temporary file, so
//! that any job can be shown without another pass, and memory does not grow with their size.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
};

use federation_sdk::{DeadJob, Envelope, JobId};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

/// How much of a payload is kept.
const PAYLOAD_BYTES: usize = 64 * 1024;
/// How much of a payload is kept once the file is half full.
const SHORT_PAYLOAD_BYTES: usize = 256;
const FILE_BYTES: u32 = 256 * 1024 * 1024;

/// What a snapshot keeps of one job, beyond its id and its cause.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Details {
    pub error: String,
    pub attempts: u32,
    pub worker: Option<String>,
    pub parent_id: Option<JobId>,
    pub is_envelope: bool,
    /// The payload as JSON text, or the body if that is not an envelope.
    pub payload: String,
    /// Whether `payload` is only the start.
    pub is_cut: bool,
}

impl Details {
    /// The payload as JSON text, unless it is cut or the body is not an envelope.
    pub fn whole_payload(&self) -> Option<&str> {
        (self.is_envelope && !self.is_cut).then_some(&self.payload)
    }

    /// Writes the fields that the terminal has too. The derived form is only for the file.
    pub(super) fn serialize_public<S: Serializer>(
        details: &Option<Self>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Public<'a> {
            error: &'a str,
            attempts: u32,
            worker: Option<&'a str>,
            payload: Option<&'a RawValue>,
        }
        let public = details.as_ref().map(|it| Public {
            error: &it.error,
            attempts: it.attempts,
            worker: it.worker.as_deref(),
            payload: it.whole_payload().and_then(|json| serde_json::from_str(json).ok()),
        });
        public.serialize(to)
    }
}

/// Where in the file a job's details are.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    start: u32,
    length: u32,
}

pub(super) struct DetailsWriter {
    /// `None` once it has failed. The snapshot then has counts and causes only.
    file: Option<BufWriter<File>>,
    end: u32,
}

impl DetailsWriter {
    /// The file has no name, so nobody else can open it, and it goes with this process.
    pub(super) fn new() -> Self {
        Self { file: tempfile::tempfile().inspect_err(warn).ok().map(BufWriter::new), end: 0 }
    }

    pub(super) fn add(&mut self, job: &DeadJob, envelope: Option<&Envelope>) -> Place {
        let Some(file) = self.file.as_mut().filter(|_| self.end < FILE_BYTES) else {
            return Place::default();
        };
        let whole = envelope.map_or(job.body(), |envelope| envelope.payload_json().as_bytes());
        let most = if self.end < FILE_BYTES / 2 { PAYLOAD_BYTES } else { SHORT_PAYLOAD_BYTES };
        let details = Details {
            error: job.error().to_owned(),
            attempts: job.attempts(),
            worker: job.worker().map(str::to_owned),
            parent_id: envelope.and_then(Envelope::parent_id),
            is_envelope: envelope.is_some(),
            payload: String::from_utf8_lossy(&whole[..whole.len().min(most)]).into_owned(),
            is_cut: whole.len() > most,
        };
        let json = serde_json::to_vec(&details).unwrap_or_default();
        if file.write_all(&json).inspect_err(warn).is_err() {
            self.file = None;
        }
        let place = Place { start: self.end, length: json.len() as u32 };
        self.end += place.length;
        place
    }

    pub(super) fn finish(self) -> DetailsFile {
        let flushed =
            |file: BufWriter<_>| file.into_inner().inspect_err(|it| warn(it.error())).ok();
        DetailsFile(self.file.and_then(flushed))
    }
}

fn warn(error: &io::Error) {
    tracing::warn!(%error, "cannot write to the temporary folder: dead jobs' payloads are not shown");
}

pub(super) struct DetailsFile(Option<File>);

impl DetailsFile {
    /// `None` if they could not be kept.
    pub(super) fn read(&self, place: Place) -> Option<Details> {
        let mut json = vec![0; place.length as usize];
        self.0.as_ref()?.read_exact_at(&mut json, place.start.into()).ok()?;
        serde_json::from_slice(&json).ok()
    }
}
