//! Envelope v1: the JSON body of every job.

use std::{ops::Range, time::SystemTime};

use chrono::{DateTime, SubsecRound, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{JobId, QueueName, cause::bounded};

/// The largest body that is published or run.
pub const MAX_BODY_BYTES: usize = 8 * 1024 * 1024;
const MAX_DEPTH: usize = 128;
const VERSION: u64 = 1;
/// The batch that a tracked job's envelope names, so that an exported copy leads back to its row.
pub const TRACKED_BATCH: &str = "federation:tracked-jobs";

/// The body of every Federation job. Unknown fields are allowed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "Envelope v1", rename = "Envelope")]
struct Fields<P> {
    /// The envelope's version.
    #[schemars(extend("const" = 1))]
    v: u64,
    /// A UUIDv7 or, given a key, a UUIDv5 of queue and key.
    #[schemars(with = "uuid::Uuid")]
    id: JobId,
    /// The work queue that the job was published to.
    queue: String,
    /// When the job was made, in RFC 3339. For people only: nothing is decided by it.
    created_at: DateTime<Utc>,
    /// The job itself.
    payload: P,
    /// The program that made the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    /// The job whose handler published this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<uuid::Uuid>")]
    parent_id: Option<JobId>,
    /// The batch that the job belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<String>,
}

/// The JSON Schema of Envelope v1.
pub fn envelope_schema() -> schemars::Schema {
    schemars::schema_for!(Fields<serde_json::Value>)
}

/// A job as it is sent: its payload, who made it and when.
///
/// The body is never rewritten, so an envelope keeps the exact text that it was decoded from.
#[derive(Debug, Clone)]
pub struct Envelope {
    body: String,
    fields: Fields<Range<usize>>,
}

/// Why a body is not a job. The text names the field at fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    fn new(text: impl AsRef<str>) -> Self {
        Self(bounded(text.as_ref()))
    }
}

impl Envelope {
    /// Reads a body of at most 8 MiB and 128 levels of nesting.
    pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
        check_limits(body).map_err(|error| DecodeError::new(error.to_string()))?;
        let text = std::str::from_utf8(body)
            .map_err(|error| DecodeError::new(format!("the body is not UTF-8: {error}")))?;
        match text.trim_start().chars().next() {
            Some('{') => {}
            Some(_) => return Err(DecodeError::new("the body is not a JSON object")),
            None => return Err(DecodeError::new("the body is empty")),
        }
        let fields = match serde_json::from_str::<Fields<&RawValue>>(text) {
            Ok(fields) if fields.v == VERSION => fields,
            other => return Err(explain(text, other.err())),
        };
        let Fields { v, id, queue, created_at, payload, source, parent_id, batch } = fields;
        let start = payload.get().as_ptr().addr() - text.as_ptr().addr();
        let payload = start..start + payload.get().len();
        let fields = Fields { v, id, queue, created_at, payload, source, parent_id, batch };
        Ok(Self { body: text.to_owned(), fields })
    }

    /// The job's id.
    pub fn id(&self) -> JobId {
        self.fields.id
    }

    /// The queue that the producer named.
    pub fn queue(&self) -> &str {
        &self.fields.queue
    }

    /// When the job was made, by the producer's clock.
    pub fn created_at(&self) -> SystemTime {
        self.fields.created_at.into()
    }

    /// The program that made the job.
    pub fn source(&self) -> Option<&str> {
        self.fields.source.as_deref()
    }

    /// The job whose handler published this one.
    pub fn parent_id(&self) -> Option<JobId> {
        self.fields.parent_id
    }

    /// The batch that the job belongs to.
    pub fn batch(&self) -> Option<&str> {
        ledger_batch(self).filter(|name| *name != TRACKED_BATCH)
    }

    /// Decodes the payload.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode_named("payload", self.payload_json())
    }

    /// The payload, exactly as the producer wrote it.
    pub fn payload_json(&self) -> &str {
        &self.body[self.fields.payload.clone()]
    }

    /// The whole body, exactly as the producer wrote it.
    pub fn as_json(&self) -> &str {
        &self.body
    }
}

/// The batch that an envelope names, which for a tracked job is [`TRACKED_BATCH`].
pub fn ledger_batch(envelope: &Envelope) -> Option<&str> {
    envelope.fields.batch.as_deref()
}

/// The same body in another batch, or in none.
pub fn with_batch(body: &[u8], batch: Option<&str>) -> Vec<u8> {
    serde_json::from_slice::<Fields<&RawValue>>(body)
        .and_then(|fields| serde_json::to_vec(&Fields { batch: batch.map(Into::into), ..fields }))
        .unwrap_or_else(|_| body.to_vec())
}

/// Decodes a job's result. None counts as `null`.
pub fn decode_result<T: DeserializeOwned>(json: Option<&str>) -> Result<T, DecodeError> {
    match json {
        Some(json) => decode_named("result", json),
        None => serde_json::from_str("null").map_err(|_| DecodeError::new("the job set no result")),
    }
}

/// An error gives the path to the field at fault, starting from `name`.
fn decode_named<T: DeserializeOwned>(name: &str, json: &str) -> Result<T, DecodeError> {
    let mut json = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let path = error.path().to_string();
        let dot = if path.starts_with(['.', '[']) { "" } else { "." };
        let path = if path == "." { "" } else { &path };
        DecodeError::new(format!("{name}{dot}{path}: {}", error.inner()))
    })
}

/// Parses an invalid body again, more slowly, so that the error can name the field at fault.
fn explain(text: &str, error: Option<serde_json::Error>) -> DecodeError {
    #[derive(Deserialize)]
    struct Version {
        v: u64,
    }
    if let Ok(Version { v }) = serde_json::from_str(text)
        && v != VERSION
    {
        return DecodeError::new(format!("v: envelope version {v} is not supported, only 1"));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    match serde_path_to_error::deserialize::<_, Fields<&RawValue>>(&mut json) {
        Err(error) if error.inner().is_data() => DecodeError::new(error.to_string()),
        _ => {
            let detail = error.map(|error| error.to_string()).unwrap_or_default();
            DecodeError::new(format!("the body is not valid JSON: {detail}"))
        }
    }
}

/// Why a payload cannot become a job.
#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    /// The body is over 8 MiB. The value is its size in bytes.
    #[error("the body is {0} bytes, over the limit of 8 MiB")]
    TooLarge(usize),
    /// The body is nested more than 128 levels deep.
    #[error("the body is nested deeper than the limit of 128 levels")]
    TooDeep,
    /// The payload's `Serialize` failed.
    #[error("the payload cannot be written as JSON: {0}")]
    Json(#[from] serde_json::Error),
}

fn check_limits(body: &[u8]) -> Result<(), EncodeError> {
    if body.len() > MAX_BODY_BYTES {
        return Err(EncodeError::TooLarge(body.len()));
    }
    if is_too_deep(body) { Err(EncodeError::TooDeep) } else { Ok(()) }
}

/// Whether JSON is nested more than 128 levels deep.
pub fn is_too_deep(body: &[u8]) -> bool {
    // Counting brackets is much quicker than the scan below, and is enough for most bodies.
    if body.iter().filter(|byte| matches!(byte, b'{' | b'[')).count() <= MAX_DEPTH {
        return false;
    }
    // serde_json does not count the levels of a value that it only skips.
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = body.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(bytes.next()),
            b'{' | b'[' if !in_string && depth == MAX_DEPTH => return true,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// An envelope's fields, before the payload is added.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Draft<'a> {
    pub id: JobId,
    pub queue: &'a QueueName,
    pub source: Option<&'a str>,
    pub parent_id: Option<JobId>,
    pub batch: Option<&'a str>,
}

impl Draft<'_> {
    /// The body to publish.
    pub fn encode(&self, payload: &impl Serialize) -> Result<Vec<u8>, EncodeError> {
        // Most jobs fit, so a bulk publish does not regrow each body.
        let mut body = Vec::with_capacity(1024);
        serde_json::to_writer(
            &mut body,
            &Fields {
                v: VERSION,
                id: self.id,
                queue: self.queue.to_string(),
                created_at: Utc::now().trunc_subsecs(3),
                payload,
                source: self.source.map(str::to_owned),
                parent_id: self.parent_id,
                batch: self.batch.map(str::to_owned),
            },
        )?;
        check_limits(&body).map(|()| body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    fn body(payload: &str) -> String {
        format!(
            r#"{{"v": 1, "id": "019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11", "queue": "a.b", "extra": [],
                "created_at": "2026-12-25T18:00:00+01:00", "payload": {payload} }}"#
        )
    }

    fn fault(body: impl AsRef<[u8]>) -> String {
        Envelope::decode(body.as_ref()).unwrap_err().to_string()
    }

    #[test]
    fn the_payload_keeps_every_digit() {
        let payload = r#"{"n": 123456789012345678901234567890.10}"#;
        assert_eq!(Envelope::decode(body(payload).as_bytes()).unwrap().payload_json(), payload);
    }

    #[test]
    fn errors_name_the_field() {
        assert!(fault(body("1").replace("019b", "x")).starts_with("id: "));
        assert!(fault(body("1").replace("payload", "data")).contains("missing field `payload`"));
        assert!(fault(r#"{"v": 2}"#).contains("version 2"));
        assert!(fault(body("1") + "x").contains("not valid JSON"));
        let envelope = Envelope::decode(body(r#"{"pages": [1, "x"]}"#).as_bytes()).unwrap();
        let error = envelope.payload::<std::collections::BTreeMap<String, Vec<u8>>>().unwrap_err();
        assert!(error.to_string().starts_with("payload.pages[1]: "), "{error}");
    }

    #[test]
    fn nesting_is_allowed_up_to_the_limit() {
        let nested = |levels| body(&("[".repeat(levels) + &"]".repeat(levels)));
        assert!(Envelope::decode(nested(127).as_bytes()).unwrap().payload::<Value>().is_ok());
        assert!(fault(nested(128)).contains("128 levels"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_survives_a_round_trip(text in "[\\[{\"\\\\é\\n]{0,400}") {
            let (id, queue) = (crate::job::fresh_id(), "a.b".parse().unwrap());
            let draft = Draft { id, queue: &queue, source: None, parent_id: None, batch: Some(&text) };
            let envelope = Envelope::decode(&draft.encode(&json!([text])).unwrap()).unwrap();
            prop_assert_eq!(envelope.payload::<Value>().unwrap(), json!([text]));
            prop_assert_eq!((envelope.id(), envelope.batch()), (id, Some(text.as_str())));
        }

        #[test]
        fn a_damaged_body_is_refused_or_still_json(at in 0usize..140, byte: u8) {
            let mut bytes = body(r#"{"a": [1]}"#).into_bytes();
            bytes[at] = byte;
            if let Ok(envelope) = Envelope::decode(&bytes) {
                prop_assert!(envelope.payload::<Value>().is_ok());
            }
        }
    }
}
