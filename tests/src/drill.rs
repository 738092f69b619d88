//! A handler that does what its job says, and keeps a journal of its own.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use federation_sdk::{
    Context, Handler, Job, JobError, JobId, JobResult, Limit, MicroBatch, PublishOptions,
    RetryPolicy,
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::sleep,
};

use crate::{
    Call, PRICE,
    provider::{Request, ask},
    until,
};

pub const QUEUE: &str = "drill.jobs";

/// A job that tells the drill handler what to do. Times are in milliseconds. A flag is a
/// file beside the journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Succeed,
    Sleep(u64),
    /// Blocks the thread.
    Block(u64),
    AwaitFlag(String),
    Fail(String),
    /// Fails with an error of this many euro signs, so that the job itself can stay small.
    FailAtLength(usize),
    FailOnce,
    /// Asks for each of these waits in turn, then succeeds.
    RetryAfter(Vec<u64>),
    /// Snoozes `times` times in each worker, for `wait` each.
    Snooze {
        times: u32,
        wait: u64,
    },
    UnavailableUntilFlag(String),
    Reject(String),
    RejectUntilFlag(String),
    FailUntilFlag(String),
    Panic,
    Abort,
    FollowUp {
        queue: String,
        act: Box<Act>,
    },
    /// Counts its runs in a checkpoint, and fails until the count reaches this number.
    CountTo(u32),
    All(Vec<Act>),
    SetResult(serde_json::Value),
    AddCost(f64),
    ShowProgress(u64, u64),
    /// Returns `Ok` once it has seen that the job is cancelled.
    AwaitCancel,
    /// A follow-up with a key, on the drill's queue.
    KeyedFollowUp(String, Box<Act>),
    /// A join on the drill's queue.
    Join {
        children: Vec<Act>,
        last_step: Box<Act>,
        despite_failures: bool,
    },
    /// Sets its result to its children's results and the states of those that failed.
    Collect,
    /// A step, whose value starts with its number on the provider's bill.
    Step(Call),
    /// Sets its result to the text in capitals and the size of its micro-batch. "bad" fails its call.
    Shout(String),
    /// Performs them side by side.
    Together(Vec<Act>),
    /// A sleep that frees the slot.
    Nap(u64),
    /// Sets its result to the signal's value, or to "timed out".
    WaitFor {
        signal: String,
        timeout: Option<u64>,
    },
    Log(String),
    /// Tells the test on this loopback port that `job` runs, and performs the acts that it
    /// sends back, until `Succeed`, a failure or a cancel.
    Obey {
        port: u16,
        job: usize,
    },
}

impl Act {
    pub fn wait_for(signal: &str) -> Self {
        Self::WaitFor { signal: signal.into(), timeout: None }
    }

    /// A join whose last step collects the results of `children`.
    pub fn join(children: impl IntoIterator<Item = Act>) -> Self {
        let children = children.into_iter().collect();
        Self::Join { children, last_step: Self::Collect.into(), despite_failures: false }
    }
}

impl Job for Act {
    const QUEUE: &'static str = QUEUE;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mark {
    Started,
    /// A step has returned its value.
    Stepped,
    Done,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Line {
    pub mark: Mark,
    pub id: JobId,
    pub attempt: u32,
    pub at: SystemTime,
    pub parent: Option<JobId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Stepped>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stepped {
    pub name: String,
    pub receipt: String,
}

/// A file in which handlers record their runs. Several processes can share it.
#[derive(Debug, Clone)]
pub struct Journal(PathBuf);

impl Journal {
    pub fn in_folder(folder: &Path) -> Self {
        Self(folder.join("journal"))
    }

    fn note(&self, mark: Mark, ctx: &Context, step: Option<Stepped>) {
        let (id, attempt, parent) = (ctx.id(), ctx.attempt(), ctx.envelope().parent_id());
        let line =
            serde_json::to_string(&Line { mark, id, attempt, at: SystemTime::now(), parent, step })
                .unwrap()
                + "\n";
        // Each entry starts with a line feed, to end any line that a killed process left
        // unfinished.
        let mut file = File::options().create(true).append(true).open(&self.0).unwrap();
        file.write_all(format!("\n{line}").as_bytes()).unwrap();
    }

    pub fn lines(&self, mark: Mark) -> Vec<Line> {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        let lines =
            text.lines().filter(|line| !line.is_empty()).flat_map(serde_json::from_str::<Line>);
        lines.filter(|line| line.mark == mark).collect()
    }

    pub fn count(&self, mark: Mark) -> usize {
        fs::read_to_string(&self.0).unwrap_or_default().matches(&format!("\"{mark:?}\"")).count()
    }

    pub async fn until(&self, mark: Mark, count: usize) {
        until(&format!("{count} runs are {mark:?}"), async || self.count(mark) >= count).await;
    }

    /// The attempt number of each of a job's runs.
    pub fn attempts(&self, id: JobId) -> Vec<u32> {
        self.lines(Mark::Started)
            .iter()
            .filter(|line| line.id == id)
            .map(|line| line.attempt)
            .collect()
    }

    pub fn raise(&self, flag: &str) {
        fs::write(self.0.with_file_name(flag), "").unwrap();
    }

    fn is_raised(&self, flag: &str) -> bool {
        self.0.with_file_name(flag).exists()
    }
}

pub struct Drill {
    journal: Journal,
    policy: RetryPolicy,
    snoozes: Mutex<HashMap<JobId, u32>>,
    shout: MicroBatch<String, String>,
}

impl Drill {
    /// Makes a handler with three attempts and almost no backoff.
    pub fn new(journal: Journal) -> Self {
        let backoff = Duration::from_millis(20);
        let policy = RetryPolicy::default().with_max_attempts(3).with_backoff(backoff, backoff);
        let shout =
            MicroBatch::new(4, Duration::from_secs(60), |texts: Vec<String>, call| async move {
                call.add_cost(1.0);
                if texts.iter().any(|text| text == "bad") {
                    return Err(JobError::dead_letter("a bad item"));
                }
                Ok(texts
                    .iter()
                    .map(|text| Ok(format!("{}/{}", text.to_uppercase(), texts.len())))
                    .collect())
            });
        Self { journal, policy, snoozes: <_>::default(), shout }
    }

    pub fn with_policy(self, change: impl FnOnce(RetryPolicy) -> RetryPolicy) -> Self {
        Self { policy: change(self.policy), ..self }
    }

    async fn obey(&self, port: u16, job: usize, ctx: &Context) -> JobResult {
        let mut test = BufReader::new(TcpStream::connect(("127.0.0.1", port)).await?);
        test.write_all(format!("{job}\n").as_bytes()).await?;
        loop {
            let mut line = String::new();
            tokio::select! {
                read = test.read_line(&mut line) => read?,
                () = ctx.cancelled() => return Ok(()),
            };
            let act = serde_json::from_str(&line)?;
            let is_last = matches!(act, Act::Succeed);
            self.perform(act, ctx).await?;
            test.write_all(b"\n").await?;
            if is_last {
                return Ok(());
            }
        }
    }

    async fn step(&self, call: Call, ctx: &Context) -> JobResult {
        let Call {
            port,
            name,
            input,
            bytes,
            cache_ms,
            limit,
            limit_key,
            units,
            estimate,
            meanwhile,
        } = call;
        let step = cache_ms
            .into_iter()
            .fold(ctx.step(&name, &input), |step, ms| step.cache_for(Duration::from_millis(ms)));
        let keyed = |limit| limit_key.iter().fold(Limit::new(limit), Limit::for_key);
        let step = limit.into_iter().fold(step, |step, limit| step.limit(keyed(limit), units));
        let (step, name) = (estimate.into_iter().fold(step, |step, it| step.estimate(it)), &name);
        let value: String = step
            .run(|step| async move {
                let request = Request {
                    job: ctx.id(),
                    step: name.clone(),
                    units,
                    idempotency_key: step.idempotency_key(),
                };
                let receipt = ask(port, &request).await?;
                step.add_cost(PRICE);
                step.add_usage("output_tokens", 10);
                self.perform(*meanwhile, ctx).await?;
                Ok(receipt + &" ".repeat(bytes))
            })
            .await?;
        self.journal.note(
            Mark::Stepped,
            ctx,
            Some(Stepped { name: name.clone(), receipt: value.trim().into() }),
        );
        Ok(())
    }

    /// Boxed, because acts hold acts.
    fn perform<'a>(&'a self, act: Act, ctx: &'a Context) -> BoxFuture<'a, JobResult> {
        self.act(act, ctx).boxed()
    }

    async fn act(&self, act: Act, ctx: &Context) -> JobResult {
        let ms = Duration::from_millis;
        match act {
            Act::Sleep(time) => sleep(ms(time)).await,
            Act::Block(time) => std::thread::sleep(ms(time)),
            Act::AwaitFlag(flag) => {
                while !self.journal.is_raised(&flag) {
                    sleep(ms(20)).await;
                }
            }
            Act::Fail(text) => Err(std::io::Error::other(text))?,
            Act::FailAtLength(signs) => Err(std::io::Error::other("€".repeat(signs)))?,
            Act::FailOnce if ctx.attempt() == 1 => Err("the first attempt fails")?,
            Act::RetryAfter(waits) => {
                let wait = waits.get(ctx.attempt() as usize - 1);
                wait.map_or(Ok(()), |wait| Err(JobError::retry_after(ms(*wait), "not yet")))?;
            }
            Act::Snooze { times, wait } => {
                let count = *self
                    .snoozes
                    .lock()
                    .unwrap()
                    .entry(ctx.id())
                    .and_modify(|count| *count += 1)
                    .or_insert(1);
                return if count <= times { Err(JobError::snooze(ms(wait))) } else { Ok(()) };
            }
            Act::UnavailableUntilFlag(flag) if !self.journal.is_raised(&flag) => {
                Err(JobError::unavailable(flag))?
            }
            Act::Reject(text) => Err(JobError::dead_letter(text))?,
            Act::FailUntilFlag(flag) if !self.journal.is_raised(&flag) => {
                Err(std::io::Error::other(format!("{flag} is wrong")))?;
            }
            Act::RejectUntilFlag(flag) if !self.journal.is_raised(&flag) => {
                Err(JobError::dead_letter(format!("no {flag} for job {}", ctx.id())))?;
            }
            Act::Panic => panic!("the drill panics"),
            Act::Abort => std::process::abort(),
            Act::FollowUp { queue, act } => {
                _ = ctx.publish_with(&*act, PublishOptions::new().with_queue(queue)).await?
            }
            Act::CountTo(runs) => {
                let count = ctx.load_checkpoint::<u32>().await?.unwrap_or(0) + 1;
                ctx.save_checkpoint(&count).await?;
                return if count < runs { Err(format!("at {count}").into()) } else { Ok(()) };
            }
            Act::SetResult(value) => ctx.set_result(&value)?,
            Act::AddCost(amount) => ctx.add_cost(amount),
            Act::ShowProgress(done, total) => ctx.progress(done, total),
            Act::AwaitCancel => ctx.cancelled().await,
            Act::KeyedFollowUp(key, act) => {
                _ = ctx.publish_with(&*act, PublishOptions::new().with_key(key)).await?
            }
            Act::Join { children, last_step, despite_failures } => {
                let join = ctx.fan_out(children);
                let join = if despite_failures { join.despite_failures() } else { join };
                join.then(&*last_step).await?;
            }
            Act::Collect => {
                let results: Vec<serde_json::Value> = ctx.results().await?;
                let failed: Vec<_> = ctx.failures().await?.iter().map(|it| it.state()).collect();
                ctx.set_result(&serde_json::json!({"results": results, "failed": failed}))?;
            }
            Act::Obey { port, job } => self.obey(port, job, ctx).await?,
            Act::Step(call) => self.step(call, ctx).await?,
            Act::Shout(text) => {
                let step = ctx.step("shout", &text);
                ctx.set_result(&step.run(|step| self.shout.call(step, text.clone())).await?)?;
            }
            Act::Together(acts) => {
                join_all(acts.into_iter().map(|act| self.perform(act, ctx)))
                    .await
                    .into_iter()
                    .collect::<JobResult>()?;
            }
            Act::Nap(time) => ctx.sleep("nap", ms(time)).await?,
            Act::WaitFor { signal, timeout } => {
                let value: Option<serde_json::Value> =
                    ctx.wait_for(&signal, timeout.map_or(Duration::MAX, ms)).await?;
                ctx.set_result(&value.unwrap_or("timed out".into()))?;
            }
            Act::Log(text) => tracing::warn!("{text}"),
            Act::All(acts) => {
                for act in acts {
                    self.perform(act, ctx).await?;
                }
            }
            Act::Succeed
            | Act::FailOnce
            | Act::UnavailableUntilFlag(_)
            | Act::FailUntilFlag(_)
            | Act::RejectUntilFlag(_) => {}
        }
        Ok(())
    }
}

impl Handler for Drill {
    type Job = Act;

    fn policy(&self) -> RetryPolicy {
        self.policy.clone()
    }

    async fn handle(&self, act: Act, ctx: &Context) -> JobResult {
        self.journal.note(Mark::Started, ctx, None);
        self.perform(act, ctx).await?;
        self.journal.note(Mark::Done, ctx, None);
        Ok(())
    }
}
