//! A dead job as templates take it. Its payload is text, since a template would round numbers.

use serde_json::{Value, json};

use crate::{ops::dlq::Listed, web::json_text::indented};

/// Its `payload` is as the job carries it.
pub fn shown_job(job: &Listed) -> Value {
    let details = job.details.as_ref();
    json!({
        "id": job.id, "batch": job.batch, "group": job.group, "failed_at": job.failed_at,
        "error": details.map(|it| &it.error), "attempts": details.map(|it| it.attempts),
        "worker": details.map(|it| &it.worker), "payload": details.map(|it| &it.payload),
    })
}

/// The payload with one value a line, or the body if that is not an envelope.
pub fn payload_text(job: &Listed) -> Option<String> {
    let details = job.details.as_ref()?;
    let text =
        if details.is_envelope { indented(&details.payload) } else { details.payload.clone() };
    Some(if details.is_cut { text + "…" } else { text })
}
