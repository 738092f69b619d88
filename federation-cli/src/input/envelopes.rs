//! The file that `dlq export` writes and `publish --envelopes` reads.

use std::path::Path;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use federation_sdk::{DeadJob, Envelope, QueueName};
use serde::{Deserialize, Serialize};

use super::{NOT_UTF8, Record, Sink, Spool, json, open};

/// A line that holds a job's body in a field. It is used when the body cannot be the line
/// itself: the body is not an envelope, has line breaks or control characters, or names
/// another queue than the one where the job failed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wrapped {
    queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Wrapped {
    pub fn of(job: &DeadJob) -> Self {
        let body = String::from_utf8(job.body().to_vec()).ok();
        let body_base64 = body.is_none().then(|| BASE64_STANDARD.encode(job.body()));
        Self { queue: job.queue().map(str::to_owned), body, body_base64 }
    }

    fn into_body(self) -> Result<(Option<String>, String), String> {
        let body = match (self.body, self.body_base64) {
            (Some(body), None) => body,
            (None, Some(encoded)) => {
                let bytes = BASE64_STANDARD
                    .decode(encoded)
                    .map_err(|error| format!("body_base64: {error}"))?;
                String::from_utf8(bytes).map_err(|_| format!("body_base64: {NOT_UTF8}"))?
            }
            _ => return Err("give an envelope, or one of body and body_base64".into()),
        };
        Ok((self.queue, body))
    }
}

/// Reads exported jobs. Each goes to `queue` if given, or else to the queue that its line names.
pub fn read_envelopes(path: &Path, queue: Option<&QueueName>) -> Result<Spool> {
    let record = |line: String| {
        let (failed_in, body) = match serde_json::from_str::<Wrapped>(&line) {
            Ok(wrapped) => wrapped.into_body()?,
            Err(_) => (None, line),
        };
        let envelope = Envelope::decode(body.as_bytes())
            .map_err(|error| format!("not an envelope, so mend or remove it: {error}"))?;
        let queue = queue.map(QueueName::to_string).or(failed_in);
        Ok(Record::Envelope { queue: queue.unwrap_or(envelope.queue().to_owned()), body })
    };
    let input = open(path)?;
    let mut sink = Sink::new(&record, None)?;
    let reading = json::read_lines(input, Ok, &mut sink);
    sink.finish(path, reading)
}
