//! What a program asks of its worker, and how a line is read.

use std::{collections::BTreeMap, fmt::Display, str::FromStr, time::Duration};

use federation_sdk::{
    JobError, JobResult, Limit, PublishOptions, QueueName, Reason, internal::fatal_error,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{MAX_LINE_BYTES, VERSION};
use crate::{input::Payload, text::short};

pub struct Request {
    /// The token of the run that the request is for.
    pub run: Option<String>,
    pub op: Op,
}

pub enum Op {
    Next,
    Job,
    Status { wait: bool },
    Finish(JobResult),
    OfJob(JobOp),
}

/// What a program asks for the job that it has in hand.
pub enum JobOp {
    Publish { payload: Payload, options: PublishOptions },
    LoadCheckpoint,
    SaveCheckpoint(Box<RawValue>),
    Progress { done: u64, total: u64, note: Option<String> },
    SetResult(Box<RawValue>),
    AddCost { amount: f64, step: Option<String> },
    AddUsage { name: String, amount: u64, step: String },
    Step(NewStep),
    FinishStep(CallResult),
    SetUnits { step: String, units: u64 },
    RetryAfter { step: String, wait: Duration },
    Sleep { name: String, duration: Duration },
    Wait { name: String, timeout: Option<Duration> },
    AddChildren { children: Vec<NewChild>, options: PublishOptions },
    Join(Join),
    List { listing: Listing, from: usize },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewChild {
    pub payload: Payload,
    pub key: Option<String>,
}

pub struct NewStep {
    pub name: String,
    pub input: Option<Box<RawValue>>,
    pub cache_for: Option<Duration>,
    /// What the program will run. It is no part of what the step is known by.
    pub command: Option<String>,
    /// The key of the step whose call makes this one.
    pub inside: Option<String>,
    pub limit: Option<Limit>,
    pub units: u64,
    pub estimate: Option<f64>,
}

/// What came of a step's call.
pub enum CallResult {
    Value(Box<RawValue>),
    Failed(String),
    Throttled(String),
    /// The program cannot repeat the call, so its run must start again.
    Restart,
}

pub struct Join {
    /// How many children the program believes that it has added on this connection.
    pub count: usize,
    /// The last step's payload, if it is not the job's own.
    pub payload: Option<Payload>,
    pub options: PublishOptions,
    pub despite_failures: bool,
}

/// What a last step can read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Children,
    Failures,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Done,
    Retry,
    Snooze,
    Unavailable,
    DeadLetter,
    Throttled,
    Undecodable,
}

/// The fields of a request that have not been read yet. They are raw, so that a
/// payload keeps every digit.
pub struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn of(line: &'a [u8]) -> Result<Self, String> {
        if line.len() > MAX_LINE_BYTES {
            return Err("the line is over the limit of 9 MiB".into());
        }
        serde_json::from_slice(line).map(Self).map_err(|error| {
            format!("the line is not a JSON object: {}", short(&error.to_string(), 200))
        })
    }

    /// A field that was ignored could be a misspelt key or delay.
    pub fn expect_no_more(self) -> Result<(), String> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |name| Err(format!("this op has no field \"{}\"", short(name, 40))))
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, String> {
        let value = self.0.remove(name).ok_or_else(|| format!("field {name} is missing"))?;
        serde_json::from_str(value.get()).map_err(|error| {
            let text = error.to_string();
            let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
            format!("field {name}: {}", short(text, 200))
        })
    }

    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, String> {
        if self.0.contains_key(name) { self.required(name) } else { Ok(None) }
    }

    fn duration(&mut self, name: &str) -> Result<Option<Duration>, String> {
        Ok(self.optional(name)?.map(Duration::from_millis))
    }

    fn parsed<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, String> {
        let parsed = self.optional::<String>(name)?.map(|text| text.parse::<T>()).transpose();
        parsed.map_err(|error| format!("field {name}: {}", short(&error.to_string(), 300)))
    }

    /// Reads `queue` and `priority`.
    fn destination(&mut self) -> Result<PublishOptions, String> {
        let queue: QueueName = self.parsed("queue")?.ok_or("field queue is missing")?;
        let options = PublishOptions::new().with_queue(queue.as_str());
        Ok(self.parsed("priority")?.into_iter().fold(options, PublishOptions::with_priority))
    }

    fn delayed_destination(&mut self) -> Result<PublishOptions, String> {
        let options =
            self.destination()?.with_delay(self.duration("delay_ms")?.unwrap_or_default());
        Ok(if self.optional("keep_first")? == Some(true) {
            options.keeping_first()
        } else {
            options
        })
    }

    fn keyed(&mut self, options: PublishOptions) -> Result<PublishOptions, String> {
        Ok(self.optional::<String>("key")?.into_iter().fold(options, PublishOptions::with_key))
    }

    fn publish(&mut self) -> Result<JobOp, String> {
        let options = self.delayed_destination()?;
        Ok(JobOp::Publish { options: self.keyed(options)?, payload: self.required("payload")? })
    }

    fn join(&mut self) -> Result<Join, String> {
        let options = self.destination()?;
        Ok(Join {
            count: self.required("count")?,
            payload: self.optional("payload")?,
            options: self.keyed(options)?,
            despite_failures: self.optional("despite_failures")?.unwrap_or(false),
        })
    }

    fn cost(&mut self) -> Result<f64, String> {
        match self.required("amount")? {
            amount @ 0.0.. => Ok(amount),
            _ => Err("field amount: a cost cannot be negative".into()),
        }
    }

    fn step(&mut self) -> Result<NewStep, String> {
        let (limit, key) =
            (self.optional::<String>("limit")?, self.optional::<String>("limit_key")?);
        Ok(NewStep {
            limit: limit.map(|name| {
                key.into_iter().fold(Limit::new(name), |limit, key| limit.per_key().for_key(key))
            }),
            units: self.optional("units")?.unwrap_or_default(),
            estimate: self.optional("estimate")?,
            name: self.required("name")?,
            input: self.optional("input")?,
            cache_for: self.duration("cache_ms")?,
            command: self.optional("command")?,
            inside: self.optional("inside")?,
        })
    }

    fn call_result(&mut self) -> Result<CallResult, String> {
        Ok(
            match (self.optional("error")?, self.optional("throttled")?, self.optional("restart")?)
            {
                (None, _, Some(true)) => CallResult::Restart,
                (error, Some(true), _) => {
                    CallResult::Throttled(error.unwrap_or("the program gave no cause".into()))
                }
                (Some(error), ..) => CallResult::Failed(error),
                (None, ..) => CallResult::Value(self.required("value")?),
            },
        )
    }

    pub fn job_op(&mut self, op: &str) -> Result<JobOp, String> {
        Ok(match op {
            "publish" => self.publish()?,
            "load_checkpoint" => JobOp::LoadCheckpoint,
            "save_checkpoint" => JobOp::SaveCheckpoint(self.required("checkpoint")?),
            "progress" => JobOp::Progress {
                done: self.required("done")?,
                total: self.required("total")?,
                note: self.optional("note")?,
            },
            "set_result" => JobOp::SetResult(self.required("result")?),
            "add_cost" => JobOp::AddCost { amount: self.cost()?, step: self.optional("step")? },
            "add_usage" => JobOp::AddUsage {
                name: self.required("name")?,
                amount: self.required("amount")?,
                step: self.required("step")?,
            },
            "set_units" => {
                JobOp::SetUnits { step: self.required("step")?, units: self.required("units")? }
            }
            "retry_after" => JobOp::RetryAfter {
                step: self.required("step")?,
                wait: Duration::from_millis(self.required("wait_ms")?),
            },
            "step" => JobOp::Step(self.step()?),
            "finish_step" => JobOp::FinishStep(self.call_result()?),
            "sleep" => JobOp::Sleep {
                name: self.required("name")?,
                duration: Duration::from_millis(self.required("duration_ms")?),
            },
            "wait" => {
                JobOp::Wait { name: self.required("name")?, timeout: self.duration("timeout_ms")? }
            }
            "add_children" => JobOp::AddChildren {
                options: self.delayed_destination()?,
                children: self.required("children")?,
            },
            "join" => JobOp::Join(self.join()?),
            "children" => JobOp::List { listing: Listing::Children, from: self.required("from")? },
            "failures" => JobOp::List { listing: Listing::Failures, from: self.required("from")? },
            other => return Err(format!("there is no op \"{}\"", short(other, 40))),
        })
    }

    pub fn verdict(&mut self) -> Result<JobResult, String> {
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
            (Verdict::Throttled, wait) => JobError::throttled_for(wait.unwrap_or_default(), cause),
            (Verdict::Undecodable, _) => fatal_error(Reason::Undecodable, &cause),
        }))
    }
}

impl Request {
    /// The error says what is wrong with the line.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        let mut fields = Fields::of(line)?;
        let version: u64 = fields.required("v")?;
        if version != VERSION {
            return Err(format!("protocol version {version} is not supported, only {VERSION}"));
        }
        let run = fields.optional("run")?;
        let op = match &*fields.required::<String>("op")? {
            "next" => Op::Next,
            "job" => Op::Job,
            "status" => Op::Status { wait: fields.optional("wait")?.unwrap_or(false) },
            "finish" => Op::Finish(fields.verdict()?),
            other => Op::OfJob(fields.job_op(other)?),
        };
        fields.expect_no_more().map(|()| Self { run, op })
    }
}

#[cfg(test)]
mod tests {
    use federation_sdk::JobErrorKind;
    use proptest::prelude::*;

    use super::*;

    const PUBLISH: &str = r#"{"v":1,"op":"publish","queue":"a.b","key":"k","delay_ms":1500,"payload":1.000000000000000000010}"#;

    #[test]
    fn a_follow_up_keeps_its_key_its_delay_and_every_digit() {
        let Op::OfJob(JobOp::Publish { payload, options }) =
            Request::parse(PUBLISH.as_bytes()).unwrap().op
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

    #[test]
    fn a_wrong_report_or_join_is_refused_by_its_field() {
        for (fields, error) in [
            (r#""add_cost","amount":-0.5"#, "cannot be negative"),
            (r#""add_cost","amount":1e999"#, "field amount"),
            (r#""progress","done":1.5,"total":2"#, "field done"),
            (r#""set_result""#, "field result is missing"),
            (r#""add_children","queue":"a.b","children":[{"payload":1,"kee":"k"}]"#, "`kee`"),
            (r#""add_children","queue":"a.b","children":[{}]"#, "`payload`"),
            (r#""join","queue":"a.b""#, "field count is missing"),
            (r#""join","queue":"a.b","count":0,"priority":"top""#, "field priority"),
            (r#""children""#, "field from is missing"),
            (r#""finish_step""#, "field value is missing"),
            (r#""finish_step","value":1,"error":"x""#, "no field \"value\""),
            (r#""add_usage","step":"k","name":"tokens","amount":-1"#, "field amount"),
        ] {
            let line = format!(r#"{{"v":1,"op":{fields}}}"#);
            let found = Request::parse(line.as_bytes()).err().unwrap();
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
