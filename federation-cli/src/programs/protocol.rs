//! The lines that a program and its worker exchange.

use std::{collections::BTreeMap, fmt, time::Duration};

use federation_sdk::{JobError, JobErrorKind, JobId, JobResult, PublishOptions, QueueName};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{EX_DATAERR, EX_UNAVAILABLE};
use crate::{input::Payload, text::short};

pub(super) const VERSION: u64 = 1;
/// The longest request, with its line feed. It has room for the largest job.
pub(super) const MAX_LINE_BYTES: usize = 9 << 20;
/// The names of what has been added to this version, so that a program can test for it.
pub(super) const FEATURES: &[&str] = &[];
pub(super) const SOCKET_VARIABLE: &str = "FED_SOCKET";
pub(super) const RUN_VARIABLE: &str = "FED_RUN";

pub(super) struct Request {
    /// The token of the run that the request is for.
    pub run: Option<String>,
    pub op: Op,
}

pub(super) enum Op {
    Next,
    Job,
    Status { wait: bool },
    Publish { payload: Payload, options: PublishOptions },
    LoadCheckpoint,
    SaveCheckpoint(Box<RawValue>),
    Finish(JobResult),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Done,
    Retry,
    Snooze,
    Unavailable,
    DeadLetter,
}

/// The fields of a request that have not been read yet. They are raw, so that a
/// payload keeps every digit.
struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl Fields<'_> {
    fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, String> {
        let value = self.0.remove(name).ok_or_else(|| format!("field {name} is missing"))?;
        serde_json::from_str(value.get()).map_err(|error| {
            let text = error.to_string();
            let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
            format!("field {name}: {}", short(text, 200))
        })
    }

    fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, String> {
        if self.0.contains_key(name) { self.required(name) } else { Ok(None) }
    }

    fn duration(&mut self, name: &str) -> Result<Option<Duration>, String> {
        Ok(self.optional(name)?.map(Duration::from_millis))
    }

    fn publish(&mut self) -> Result<Op, String> {
        let queue = self.required::<String>("queue")?.parse::<QueueName>();
        let queue =
            queue.map_err(|error| format!("field queue: {}", short(&error.to_string(), 300)))?;
        let delay = self.duration("delay_ms")?.unwrap_or_default();
        let options = PublishOptions::new().with_queue(queue.as_str()).with_delay(delay);
        let options =
            self.optional::<String>("key")?.into_iter().fold(options, PublishOptions::with_key);
        Ok(Op::Publish { payload: self.required("payload")?, options })
    }

    fn verdict(&mut self) -> Result<JobResult, String> {
        let verdict = self.required("verdict")?;
        let cause = self.optional::<String>("cause")?.filter(|cause| !cause.trim().is_empty());
        let cause = cause.unwrap_or_else(|| "the program gave no cause".into());
        Ok(Err(match (verdict, self.duration("wait_ms")?) {
            (Verdict::Done, _) => return Ok(Ok(())),
            (Verdict::Retry, None) => cause.into(),
            (Verdict::Retry, Some(wait)) => JobError::retry_after(wait, cause),
            (Verdict::Snooze, wait) => JobError::snooze(wait.unwrap_or_default()),
            (Verdict::Unavailable, hold) => {
                JobError::unavailable_for(hold.unwrap_or_default(), cause)
            }
            (Verdict::DeadLetter, _) => JobError::dead_letter(cause),
        }))
    }
}

impl Request {
    /// The error says what is wrong with the line.
    pub(super) fn parse(line: &[u8]) -> Result<Self, String> {
        if line.len() > MAX_LINE_BYTES {
            return Err("the line is over the limit of 9 MiB".into());
        }
        let mut fields = serde_json::from_slice(line).map(Fields).map_err(|error| {
            format!("the line is not a JSON object: {}", short(&error.to_string(), 200))
        })?;
        let version: u64 = fields.required("v")?;
        if version != VERSION {
            return Err(format!("protocol version {version} is not supported, only {VERSION}"));
        }
        let run = fields.optional("run")?;
        let op = match &*fields.required::<String>("op")? {
            "next" => Op::Next,
            "job" => Op::Job,
            "status" => Op::Status { wait: fields.optional("wait")?.unwrap_or(false) },
            "publish" => fields.publish()?,
            "load_checkpoint" => Op::LoadCheckpoint,
            "save_checkpoint" => Op::SaveCheckpoint(fields.required("checkpoint")?),
            "finish" => Op::Finish(fields.verdict()?),
            other => return Err(format!("there is no op \"{}\"", short(other, 40))),
        };
        // A field that was ignored could be a misspelt key or delay.
        match fields.0.keys().next() {
            Some(name) => Err(format!("this op has no field \"{}\"", short(name, 40))),
            None => Ok(Self { run, op }),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Reply {
    Job { job: Option<JobFacts> },
    Status(Status),
    Published { id: JobId },
    Loaded(Loaded),
    Saved(Saved),
    Finished {},
    Refused { error: Refusal },
}

#[derive(Serialize)]
pub(super) struct JobFacts {
    pub run: String,
    pub attempt: u32,
    pub is_last_attempt: bool,
    pub keeps_checkpoints: bool,
    pub features: &'static [&'static str],
    pub envelope: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Status {
    pub stopping: bool,
    pub batch: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Loaded {
    pub checkpoint: Option<Box<RawValue>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub kept: bool,
}

/// Why the worker did not do what a program asked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub(super) code: Code,
    pub(super) message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Code {
    Invalid,
    NoJob,
    Unavailable,
    DeadLetter,
    #[serde(other)]
    Retry,
}

impl Refusal {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// The status with which a program passes this refusal on as its verdict.
    pub fn exit_status(&self) -> u8 {
        match self.code {
            Code::DeadLetter => EX_DATAERR,
            Code::Unavailable => EX_UNAVAILABLE,
            Code::Invalid | Code::NoJob | Code::Retry => 1,
        }
    }
}

impl From<JobError> for Refusal {
    fn from(error: JobError) -> Self {
        let code = match error.kind() {
            JobErrorKind::DeadLetter => Code::DeadLetter,
            JobErrorKind::Unavailable => Code::Unavailable,
            _ => Code::Retry,
        };
        Self::new(code, error.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// One line of JSON. A raw value can have line breaks only between its tokens.
pub(super) fn json_line(message: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string(message)?.replace(['\r', '\n'], " ") + "\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PUBLISH: &str = r#"{"v":1,"op":"publish","queue":"a.b","key":"k","delay_ms":1500,"payload":1.000000000000000000010}"#;

    #[test]
    fn a_follow_up_keeps_its_key_its_delay_and_every_digit() {
        let Op::Publish { payload, options } = Request::parse(PUBLISH.as_bytes()).unwrap().op
        else {
            panic!("another op");
        };
        assert_eq!(payload.0.get(), "1.000000000000000000010");
        assert_eq!((options.key(), options.delay()), (Some("k"), Duration::from_millis(1500)));
    }

    #[test]
    fn a_program_can_give_every_verdict() {
        let wait = Some(Duration::from_millis(7));
        for (fields, expected) in [
            (r#""done""#, None),
            (r#""retry","wait_ms":null"#, Some((JobErrorKind::Retry, None))),
            (r#""retry","wait_ms":7"#, Some((JobErrorKind::Retry, wait))),
            (r#""snooze","wait_ms":7"#, Some((JobErrorKind::Snooze, wait))),
            (r#""unavailable""#, Some((JobErrorKind::Unavailable, None))),
            (r#""unavailable","wait_ms":7"#, Some((JobErrorKind::Unavailable, wait))),
            (r#""dead_letter","cause":"x""#, Some((JobErrorKind::DeadLetter, None))),
        ] {
            let line = format!(r#"{{"v":1,"op":"finish","verdict":{fields}}}"#);
            let Op::Finish(result) = Request::parse(line.as_bytes()).unwrap().op else {
                panic!("another op");
            };
            assert_eq!(result.err().map(|error| (error.kind(), error.wait())), expected);
        }
    }

    #[test]
    fn the_error_names_what_is_wrong_with_a_line() {
        for (from, to, error) in [
            ("{", "", "not a JSON object"),
            (r#""v":1"#, r#""v":2"#, "version 2"),
            ("publish", "print", r#"no op "print""#),
            ("delay_ms", "delay", r#"no field "delay""#),
            ("1500", "-1", "field delay_ms"),
            ("a.b", "A B", "field queue"),
            ("payload", "body", "field payload is missing"),
        ] {
            let found = Request::parse(PUBLISH.replace(from, to).as_bytes()).err().unwrap();
            assert!(found.contains(error), "{found}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_damaged_line_is_refused_or_still_json(at in 0..PUBLISH.len(), byte: u8) {
            let mut line = PUBLISH.as_bytes().to_vec();
            line[at] = byte;
            let is_json = serde_json::from_slice::<&RawValue>(&line).is_ok();
            prop_assert!(is_json || Request::parse(&line).is_err());
        }
    }
}
