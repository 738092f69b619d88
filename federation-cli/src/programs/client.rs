//! The program's end of the socket, for `fedctl emit`.

use std::{collections::HashSet, env, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use federation_sdk::{JobId, Priority, QueueName};
use futures_util::future::join_all;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::protocol::{
    CallResult, ChildFacts, ChildPage, Code, Listing, Loaded, MAX_LINE_BYTES, NewChild, Published,
    RUN_VARIABLE, Refusal, SOCKET_VARIABLE, Saved, Signalled, Status, StepState, VERSION,
    json_line,
};
use crate::input::{Record, Spool};

const PUBLISH_CONNECTIONS: u64 = 16;
/// Children are sent in requests of about this size, unless one alone is larger.
const CHILDREN_BYTES: usize = 512 << 10;
const STATUS_DEADLINE: Duration = Duration::from_secs(2);

/// A request waits for as long as its job does. The worker ends both.
pub struct Client {
    stream: BufReader<UnixStream>,
    run: Option<String>,
}

/// How follow-ups are sent. What is not set is left out.
#[derive(Clone, Copy, Serialize)]
pub struct Sending {
    delay_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<Priority>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    keep_first: bool,
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Sending {
    pub fn new(delay: Duration, priority: Option<Priority>, keep_first: bool) -> Self {
        Self { delay_ms: millis(delay), priority, keep_first }
    }
}

#[derive(Serialize)]
pub struct StepRequest<'a> {
    pub name: &'a str,
    pub input: Option<&'a str>,
    pub cache_ms: Option<u64>,
    pub command: &'a str,
    pub inside: Option<String>,
    pub limit: Option<&'a str>,
    pub limit_key: Option<&'a str>,
    pub units: Option<u64>,
    pub estimate: Option<f64>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Op<'a> {
    Status,
    Publish {
        queue: &'a str,
        payload: &'a RawValue,
        key: Option<&'a str>,
        #[serde(flatten)]
        sending: Sending,
    },
    LoadCheckpoint,
    SaveCheckpoint {
        checkpoint: &'a RawValue,
    },
    Progress {
        done: u64,
        total: u64,
        note: Option<&'a str>,
    },
    SetResult {
        result: &'a RawValue,
    },
    AddCost {
        amount: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        step: Option<&'a str>,
    },
    AddUsage {
        step: &'a str,
        name: &'a str,
        amount: u64,
    },
    Step(StepRequest<'a>),
    FinishStep {
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<&'a RawValue>,
        error: Option<&'a str>,
        throttled: bool,
        restart: bool,
    },
    SetUnits {
        step: &'a str,
        units: u64,
    },
    RetryAfter {
        step: &'a str,
        wait_ms: u64,
    },
    Sleep {
        name: &'a str,
        duration_ms: u64,
    },
    Wait {
        name: &'a str,
        timeout_ms: Option<u64>,
    },
    AddChildren {
        queue: &'a str,
        children: Vec<NewChild>,
        #[serde(flatten)]
        sending: Sending,
    },
    Join {
        queue: &'a str,
        count: u64,
        despite_failures: bool,
        priority: Option<Priority>,
    },
    Children {
        from: usize,
    },
    Failures {
        from: usize,
    },
}

/// The batch of the job that this process is part of, if there is one.
pub async fn enclosing_batch() -> Option<String> {
    let asking = async { Client::from_env().await?.ask::<Status>(Op::Status).await };
    timeout(STATUS_DEADLINE, asking).await.ok()?.ok()?.batch
}

/// A record's queue, and its payload and key.
fn follow_up(record: Record) -> Result<(String, NewChild)> {
    match record {
        Record::Payload { queue, key, payload } => Ok((queue, NewChild { payload, key })),
        Record::Envelope { .. } => bail!("a whole envelope cannot be a follow-up"),
    }
}

impl Client {
    pub async fn from_env() -> Result<Self> {
        let path = env::var_os(SOCKET_VARIABLE).context(
            "this is not inside a job: `fedctl emit` is for a program that `fedctl work` runs, \
             and FED_SOCKET is not set. To publish from elsewhere, use `fedctl publish`",
        )?;
        ensure!(!path.is_empty(), "the worker could not make this job's socket: its log says why");
        let stream = UnixStream::connect(&path).await.with_context(|| {
            format!("cannot reach the worker at {}, so the job may have ended", path.display())
        })?;
        let run = env::var(RUN_VARIABLE).ok().filter(|token| !token.is_empty());
        Ok(Self { stream: BufReader::new(stream), run })
    }

    /// Publishes several records at a time, because each waits for its own confirm.
    pub async fn publish_all(self, spool: Spool, sending: Sending) -> Result<()> {
        let count = spool.count;
        let mut clients = vec![self];
        for _ in 1..count.min(PUBLISH_CONNECTIONS) {
            clients.push(Self::from_env().await?);
        }
        let mut records = (1u64..).zip(spool.records()).peekable();
        while records.peek().is_some() {
            let (mut keys, mut sends) = (HashSet::new(), Vec::new());
            for client in &mut clients {
                // A repeated key waits for the next round, so that a batch keeps its first payload.
                let next = records.next_if(|(_, record)| match record {
                    Ok(Record::Payload { key: Some(key), .. }) => keys.insert(key.clone()),
                    _ => true,
                });
                let Some((number, record)) = next else { break };
                sends.push(async move {
                    let sent = client.publish(record?, sending).await;
                    sent.with_context(|| format!("record {number} of {count}"))
                });
            }
            // Every reply is awaited, since a failure that reaches nobody would fail the job.
            join_all(sends).await.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn publish(&mut self, record: Record, sending: Sending) -> Result<()> {
        let (queue, NewChild { payload, key }) = follow_up(record)?;
        self.tell(Op::Publish { queue: &queue, payload: &payload.0, key: key.as_deref(), sending })
            .await
    }

    /// Makes a join of all the records or of none, and returns the id of its last step.
    pub async fn join(
        &mut self,
        spool: Spool,
        sending: Sending,
        last_step: &QueueName,
        despite_failures: bool,
    ) -> Result<JobId> {
        let (count, largest) = (spool.count, spool.largest);
        let mut records = spool.records().peekable();
        while records.peek().is_some() {
            let (mut queue, mut children) = (String::new(), Vec::new());
            for record in records.by_ref().take((CHILDREN_BYTES / largest).max(1)) {
                let child;
                (queue, child) = follow_up(record?)?;
                children.push(child);
            }
            self.tell(Op::AddChildren { queue: &queue, children, sending }).await?;
        }
        let (queue, priority) = (last_step.as_str(), sending.priority);
        Ok(self.ask::<Published>(Op::Join { queue, count, despite_failures, priority }).await?.id)
    }

    /// The page that follows the first `from` jobs of the listing. It is empty at the end.
    pub async fn page(&mut self, listing: Listing, from: usize) -> Result<Vec<ChildFacts>> {
        let op = match listing {
            Listing::Children => Op::Children { from },
            Listing::Failures => Op::Failures { from },
        };
        Ok(self.ask::<ChildPage>(op).await?.children)
    }

    pub async fn progress(&mut self, done: u64, total: u64, note: Option<&str>) -> Result<()> {
        self.tell(Op::Progress { done, total, note }).await
    }

    pub async fn set_result(&mut self, result: &RawValue) -> Result<()> {
        self.tell(Op::SetResult { result }).await
    }

    pub async fn add_cost(&mut self, amount: f64, step: Option<&str>) -> Result<()> {
        self.tell(Op::AddCost { amount, step }).await
    }

    pub async fn add_usage(&mut self, step: &str, name: &str, amount: u64) -> Result<()> {
        self.tell(Op::AddUsage { step, name, amount }).await
    }

    pub async fn set_units(&mut self, step: &str, units: u64) -> Result<()> {
        self.tell(Op::SetUnits { step, units }).await
    }

    pub async fn retry_after(&mut self, step: &str, wait: Duration) -> Result<()> {
        self.tell(Op::RetryAfter { step, wait_ms: millis(wait) }).await
    }

    pub async fn step(&mut self, step: StepRequest<'_>) -> Result<StepState> {
        self.ask(Op::Step(step)).await
    }

    /// Returns the value that stands, or the key of another try. A failure gets `None`.
    pub async fn finish_step(&mut self, result: &CallResult) -> Result<Option<StepState>> {
        let (value, error) = match result {
            CallResult::Value(value) => (Some(&**value), None),
            CallResult::Failed(error) | CallResult::Throttled(error) => (None, Some(&**error)),
            CallResult::Restart => (None, None),
        };
        let (throttled, restart) =
            (matches!(result, CallResult::Throttled(_)), matches!(result, CallResult::Restart));
        let op = Op::FinishStep { value, error, throttled, restart };
        match result {
            CallResult::Failed(_) => self.tell(op).await.map(|()| None),
            _ => self.ask(op).await.map(Some),
        }
    }

    pub async fn sleep(&mut self, name: &str, duration: Duration) -> Result<()> {
        self.tell(Op::Sleep { name, duration_ms: millis(duration) }).await
    }

    /// The signal's JSON, or `None` if the time has passed without it.
    pub async fn wait(
        &mut self,
        name: &str,
        timeout: Option<Duration>,
    ) -> Result<Option<Box<RawValue>>> {
        let Signalled { timed_out, value } =
            self.ask(Op::Wait { name, timeout_ms: timeout.map(millis) }).await?;
        Ok((!timed_out).then(|| value.unwrap_or_default()))
    }

    pub async fn load_checkpoint(&mut self) -> Result<Option<Box<RawValue>>> {
        Ok(self.ask::<Loaded>(Op::LoadCheckpoint).await?.checkpoint)
    }

    /// Returns whether the checkpoint is kept, which takes a database.
    pub async fn save_checkpoint(&mut self, checkpoint: &RawValue) -> Result<bool> {
        Ok(self.ask::<Saved>(Op::SaveCheckpoint { checkpoint }).await?.kept)
    }

    async fn tell(&mut self, op: Op<'_>) -> Result<()> {
        self.ask::<IgnoredAny>(op).await.map(drop)
    }

    async fn ask<T: DeserializeOwned>(&mut self, op: Op<'_>) -> Result<T> {
        #[derive(Serialize)]
        struct Request<'a> {
            v: u64,
            run: Option<&'a str>,
            #[serde(flatten)]
            op: Op<'a>,
        }
        #[derive(Deserialize)]
        struct AnyReply {
            error: Option<Refusal>,
        }
        const CLOSED: &str = "the worker closed the socket, so the job has ended";

        let request = json_line(&Request { v: VERSION, run: self.run.as_deref(), op })?;
        // The worker would kill the program for such a line, and retry a job that cannot succeed.
        if request.len() > MAX_LINE_BYTES {
            bail!(Refusal::new(Code::DeadLetter, "the request is over the limit of 9 MiB"));
        }
        self.stream.write_all(request.as_bytes()).await.context(CLOSED)?;
        let mut reply = String::new();
        ensure!(self.stream.read_line(&mut reply).await.context(CLOSED)? > 0, CLOSED);
        match serde_json::from_str::<AnyReply>(&reply)?.error {
            Some(refusal) => Err(refusal.into()),
            None => Ok(serde_json::from_str(&reply)?),
        }
    }
}
