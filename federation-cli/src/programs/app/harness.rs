//! Runs a pipeline in the SDK's harness, for the tests of an app that has started this process.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use federation_sdk::{
    Context, Handler, JobId, JobResult, JobState, PublishOptions, RetryPolicy,
    internal::Outgoing,
    testing::{Harness, PipelineJob},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, BufReader, stdin, stdout};

use super::{link::Link, message::HandlerSettings};
use crate::input::Payload;

/// The first line.
#[derive(Deserialize)]
struct Trial {
    handlers: Vec<HandlerSettings>,
    queue: String,
    payload: Payload,
    signals: BTreeMap<String, Box<RawValue>>,
    fail_after: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "is", rename_all = "snake_case")]
enum Ending<'a> {
    Report { jobs: Vec<Reported<'a>>, cost: f64 },
}

#[derive(Serialize)]
struct Reported<'a> {
    id: JobId,
    queue: &'a str,
    state: JobState,
    payload: Box<RawValue>,
    result: Box<RawValue>,
    error: Option<&'a str>,
    runs: u32,
    calls: &'a [String],
}

struct Stage {
    link: Arc<Link>,
    queue: String,
    policy: RetryPolicy,
}

impl Handler for Stage {
    type Job = Payload;

    fn policy(&self) -> RetryPolicy {
        self.policy.clone().with_timeout(Duration::MAX)
    }

    async fn handle(&self, _: Payload, ctx: &Context) -> JobResult {
        self.link.work(&self.queue, ctx, self.policy.timeout()).await
    }
}

pub async fn run_harness() -> Result<()> {
    let ((link, writing), mut reader, mut line) =
        (Link::new(stdout()), BufReader::new(stdin()), String::new());
    reader.read_line(&mut line).await?;
    let trial: Trial = serde_json::from_str(&line)?;
    // The harness panics at a job that could not be published.
    Outgoing::new(&trial.payload, &PublishOptions::new().with_queue(&trial.queue))?;
    let stage = |handler: &HandlerSettings| Stage {
        link: link.clone(),
        queue: handler.queue.clone(),
        policy: handler.policy(RetryPolicy::default()),
    };
    let first = trial.handlers.iter().find(|it| it.queue == trial.queue);
    let first = first.with_context(|| format!("the app has no handler for {}", trial.queue))?;
    let harness = Harness::new(stage(first)).with_queue(&trial.queue);
    let harness =
        trial.handlers.iter().fold(harness, |all, it| all.with_stage_on(&it.queue, stage(it)));
    let harness =
        trial.signals.iter().fold(harness, |all, (name, value)| all.with_signal(name, value));
    let harness = trial.fail_after.iter().fold(harness, Harness::with_failure_after);
    let running = async {
        let report = harness.run_pipeline(&trial.payload).await;
        let was_called = |name: &String| report.jobs().iter().any(|job| job.calls().contains(name));
        if let Some(name) = trial.fail_after.iter().find(|name| !was_called(name)) {
            anyhow::bail!("no run could fail after step {name:?}, since no job called it");
        }
        let jobs = report.jobs().iter().map(reported).collect::<Result<_>>()?;
        link.outbox.send(&Ending::Report { jobs, cost: report.cost() });
        std::future::pending().await
    };
    tokio::select! {
        failed = running => failed,
        written = writing => Ok(written?),
        read = link.read(reader) => read.map_err(|fault| anyhow!(fault)),
    }
}

fn reported(job: &PipelineJob) -> Result<Reported<'_>> {
    let envelope = job.envelope();
    Ok(Reported {
        id: envelope.id(),
        queue: envelope.queue(),
        state: job.state(),
        payload: envelope.payload()?,
        result: job.result()?,
        error: job.error(),
        runs: job.runs(),
        calls: job.calls(),
    })
}
