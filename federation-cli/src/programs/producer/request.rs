//! What a client can ask for.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    num::NonZeroU16,
    ops::ControlFlow,
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use federation_sdk::{
    Config, EnqueueOptions, JobId, Jobs, Priority, PublishOptions, Publisher, QueueName,
};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    input::{Payload, Record},
    ops::{
        activity::Actor,
        batches::{self, Limits, Submission},
        enqueue::Enqueuer,
    },
};

pub(super) struct Servers {
    config: Config,
    actor: Actor,
    publisher: Publisher,
    enqueuer: Enqueuer,
    /// It keeps the pool of connections open between requests.
    jobs: Result<Jobs, federation_sdk::Error>,
}

impl Servers {
    pub(super) fn new(config: Config, actor: Actor) -> Self {
        let (publisher, enqueuer, jobs) =
            (Publisher::new(&config), Enqueuer::new(&config), Jobs::new(&config));
        Self { config, actor, publisher, enqueuer, jobs }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    Publish {
        queue: String,
        payload: Payload,
        key: Option<String>,
        delay_ms: Option<u64>,
        priority: Option<String>,
    },
    Enqueue(Box<Enqueue>),
    Job {
        id: JobId,
    },
    WaitForJob {
        id: JobId,
    },
    Cancel {
        id: JobId,
        batch: Option<String>,
    },
    Signal {
        id: JobId,
        batch: Option<String>,
        name: String,
        value: Box<RawValue>,
    },
    Submit(Submit),
    Batch {
        name: String,
        action: BatchAction,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Enqueue {
    queue: String,
    payload: Payload,
    key: Option<String>,
    /// Since 1970.
    run_at_ms: Option<u64>,
    delay_ms: Option<u64>,
    unique_for_ms: Option<u64>,
    priority: Option<String>,
    batch: Option<String>,
    partition: Option<String>,
    /// Whether to give the statement and its argument, for the caller's own transaction.
    is_for_caller: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Submit {
    name: String,
    queue: String,
    /// It has a [`Submitted`] record on each line.
    file: PathBuf,
    limits: Limits,
    window: Option<NonZeroU16>,
    priority: Option<String>,
    then: Option<String>,
}

#[derive(Deserialize)]
struct Submitted {
    payload: Payload,
    key: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum BatchAction {
    Status,
    Wait,
    Pause,
    Resume(Limits),
    Cancel,
    Spend,
    Results { queue: Option<String> },
    Rerun { new: String, from: Option<String>, limits: Limits },
    Diff { old: String, queue: Option<String> },
}

fn json(value: impl Serialize) -> Result<Box<RawValue>> {
    Ok(to_raw_value(&value)?)
}

fn priority(name: Option<String>) -> Result<Priority> {
    Ok(name.map(|it| it.parse()).transpose()?.unwrap_or_default())
}

fn queue_name(name: Option<String>) -> Result<Option<QueueName>> {
    Ok(name.map(|it| it.parse()).transpose()?)
}

impl Request {
    /// A listing goes to `send` an item at a time.
    pub(super) async fn answer(
        self,
        servers: &Servers,
        send: impl Fn(Box<RawValue>) -> Result<()>,
    ) -> Result<Box<RawValue>> {
        let jobs = || servers.jobs.as_ref().map_err(Clone::clone);
        match self {
            Self::Publish { queue, payload, key, delay_ms, priority: name } => {
                let options =
                    PublishOptions::new().with_queue(queue).with_priority(priority(name)?);
                let options =
                    options.with_delay(Duration::from_millis(delay_ms.unwrap_or_default()));
                let options = key.into_iter().fold(options, PublishOptions::with_key);
                json(servers.publisher.publish_with(&payload, options).await?)
            }
            Self::Enqueue(enqueue) => enqueue.run(&servers.enqueuer).await,
            Self::Job { id } => json(jobs()?.get(id).await?),
            Self::WaitForJob { id } => json(jobs()?.wait(id).await?),
            Self::Cancel { id, batch: None } => json(jobs()?.cancel(id).await?),
            Self::Cancel { id, batch: Some(batch) } => json(jobs()?.cancel_in(&batch, id).await?),
            Self::Signal { id, batch: None, name, value } => {
                json(jobs()?.signal(id, &name, &value).await?)
            }
            Self::Signal { id, batch: Some(batch), name, value } => {
                json(jobs()?.signal_in(&batch, id, &name, &value).await?)
            }
            Self::Submit(submit) => submit.run(servers).await,
            Self::Batch { name, action } => action.run(servers, &name, send).await,
        }
    }
}

impl Enqueue {
    async fn run(self, enqueuer: &Enqueuer) -> Result<Box<RawValue>> {
        let [run_at, delay, unique_for] = [self.run_at_ms, self.delay_ms, self.unique_for_ms]
            .map(|it| it.map(Duration::from_millis));
        let run_at = run_at
            .map(|it| UNIX_EPOCH.checked_add(it).context("run_at is too far ahead"))
            .transpose()?;
        let options = EnqueueOptions::new().with_priority(priority(self.priority)?);
        let options = self.key.into_iter().fold(options, EnqueueOptions::with_key);
        let options = delay.into_iter().fold(options, EnqueueOptions::with_delay);
        let options = run_at.into_iter().fold(options, EnqueueOptions::with_run_at);
        let options = unique_for.into_iter().fold(options, EnqueueOptions::with_unique_for);
        let options = self.batch.into_iter().fold(options, EnqueueOptions::with_batch);
        let options = self.partition.into_iter().fold(options, EnqueueOptions::with_partition);
        let queue = self.queue.parse()?;
        if !self.is_for_caller {
            return json(enqueuer.enqueue(&queue, &self.payload, options).await?);
        }
        enqueuer.expect_queue(&queue).await?;
        json([
            Jobs::ENQUEUE_SQL,
            &Jobs::enqueue_argument(&self.payload, options.with_queue(self.queue))?,
        ])
    }
}

impl Submit {
    async fn run(self, Servers { config, actor, .. }: &Servers) -> Result<Box<RawValue>> {
        let submission = Submission {
            batch: self.name,
            window: self.window,
            limits: self.limits,
            priority: priority(self.priority)?,
            then: queue_name(self.then)?,
            updates: false,
            is_dry_run: false,
        };
        let records = BufReader::new(File::open(self.file)?).lines().map(|line| {
            let Submitted { payload, key } = serde_json::from_str(&line?)?;
            Ok(Record::Payload { queue: self.queue.clone(), key, payload })
        });
        batches::submit(config, actor, &submission, records, || ()).await?;
        json(())
    }
}

impl BatchAction {
    async fn run(
        self,
        servers: &Servers,
        name: &str,
        send: impl Fn(Box<RawValue>) -> Result<()>,
    ) -> Result<Box<RawValue>> {
        let Servers { config, actor, .. } = servers;
        match self {
            Self::Status => json(batches::report(config, name).await?),
            Self::Wait => json(batches::wait(config, name, |_| ()).await?),
            Self::Pause => json(batches::pause(config, actor, name).await?),
            Self::Resume(limits) => json(batches::resume(config, actor, name, limits).await?),
            Self::Cancel => json(batches::cancel(config, actor, name).await?),
            Self::Spend => json(batches::open(config, actor, name)?.spend().await?),
            Self::Rerun { new, from, limits } => json(
                batches::rerun(config, actor, name, &new, queue_name(from)?.as_ref(), limits)
                    .await?,
            ),
            Self::Diff { old, queue } => {
                let visit = |it: &_| {
                    json(it).and_then(&send).map_or(ControlFlow::Break(()), ControlFlow::Continue)
                };
                json(
                    batches::open(config, actor, name)?
                        .diff(&old, queue_name(queue)?.as_ref(), visit)
                        .await?,
                )
            }
            Self::Results { queue } => {
                let queue = queue_name(queue)?;
                let listing = batches::results(config, name, queue.as_slice(), |line| {
                    send(json(line)?).map(ControlFlow::Continue)
                });
                json(listing.await?)
            }
        }
    }
}
