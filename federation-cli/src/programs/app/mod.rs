//! An app is one process of the Python or the Node package, which runs all the slots of its handlers.
//!
//! The protocol is private and may change in any release, so each package refuses a `fedctl` of
//! another version.
//!
//! # An app
//!
//! `fedctl work --app` starts the app with `FED_APP_SOCKET` and `FED_VERSION`. After its start
//! hooks the app connects twice. The first connection begins with a line that names its handlers,
//! and then carries all jobs, as lines of JSON.
//!
//! | The worker's line `is` | Means |
//! |---|---|
//! | `job` | Run this job, which has a number. Its envelope follows after a tab. |
//! | `reply` | The answer to the request with this `id`. |
//! | `interrupt` | The job is cancelled or has timed out. |
//! | `call` | Call a micro-batch's function with the items of these requests. |
//! | `stopping`, `exit` | The worker was asked to stop. No job is left. |
//!
//! The app sends the program protocol's requests, with `job` in place of `run`. One with no `id`
//! gets no reply, and parks its job if it is wrong. A `channel` stands for a connection of that
//! protocol, and `close` ends it. `inside` names the step whose call sends the request. `log` adds
//! to the job's log, `gather` adds a step's item to a micro-batch, and `called` ends a call.
//!
//! The second connection belongs to a thread, which says four times a second whether the event loop
//! runs, and which job's code it is in. The worker keeps each job's time, and takes off what
//! another job has blocked. Silence counts as a block by an unknown job.
//!
//! If the app dies with jobs in hand, `fedctl` executes itself again. The broker and the ledger
//! then see a worker die, so crashes are counted in one way for all languages.
//!
//! # A harness
//!
//! The package starts `fedctl harness`, and speaks the same lines on its standard input and output.
//! The first line also has the job to run, and the last is the `report` of the SDK's `Harness`.

mod gather;
mod harness;
mod link;
mod message;
mod process;
mod pulse;

use std::{
    os::unix::process::CommandExt,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail, ensure};
use federation_sdk::{Context, Handler, JobError, JobResult, QueueName, RetryPolicy, WorkerGroup};
use tokio::{sync::Mutex, time::sleep};

pub use self::harness::run_harness;
use self::{link::Link, message::HandlerSettings, process::Processes};
use super::{Settings, run::when_set};
use crate::input::Payload;

/// After a crash, the jobs that had ended get this long to be acked and recorded.
const SETTLING_TIME: Duration = Duration::from_millis(300);

pub struct App {
    processes: Processes,
    current: Mutex<Current>,
}

/// The process that gets new jobs.
enum Current {
    Started(Arc<Link>),
    Failed { cause: String, at: Instant },
}

impl App {
    /// Starts the app, and adds its handlers to `group`: those of `queues`, or with none, all.
    /// `settings` and `slots` are for handlers that do not set their own.
    pub async fn run(
        mut group: WorkerGroup,
        queues: &[QueueName],
        settings: Settings,
        slots: usize,
        start_timeout: Duration,
    ) -> Result<()> {
        let processes = Processes::new(settings.program.clone(), start_timeout);
        let (link, handlers) = processes.start().await.map_err(|cause| anyhow!(cause))?;
        let app = Arc::new(Self { processes, current: Current::Started(link).into() });
        let worker = group.handle();
        let working = async {
            for handler in chosen(handlers, queues)? {
                let (queue, slots) = (handler.queue.clone(), handler.slots.unwrap_or(slots));
                let policy =
                    handler.policy(settings.retries.clone().with_timeout(settings.timeout));
                let handler = AppHandler { app: app.clone(), queue: queue.clone(), policy };
                group = group.with_slots_on(queue, handler, slots);
            }
            Ok(group.run().await?)
        };
        let crashing = async {
            let cause = when_set(&app.processes.crash).await;
            tracing::error!(cause, "the app died with jobs in hand");
            worker.pause();
            app.processes.kill_all().await;
            sleep(SETTLING_TIME).await;
            // The broker and the ledger count a crash against the jobs of a worker that dies. So
            // this one dies too, and starts again in the same process.
            if worker.is_stopping() {
                std::process::exit(1);
            }
            let error = std::env::current_exe().map_or_else(
                |error| error,
                |this| Command::new(this).args(std::env::args_os().skip(1)).exec(),
            );
            bail!("cannot start again after the app's crash: {error}")
        };
        let ended = tokio::select! {
            ended = working => ended,
            failed = crashing => failed,
        };
        app.processes.close_all().await;
        ended
    }

    /// A process that takes jobs. One that has ended or is retired is replaced.
    async fn link(&self) -> Result<Arc<Link>, JobError> {
        let (asked_at, mut current) = (Instant::now(), self.current.lock().await);
        loop {
            match &*current {
                Current::Started(link) if link.takes_jobs() => return Ok(link.clone()),
                // The jobs that have waited for one start share its failure.
                Current::Failed { cause, at } if *at > asked_at => {
                    return Err(JobError::unavailable(cause.clone()));
                }
                _ => {}
            }
            *current = match self.processes.start().await {
                Ok((link, _)) => {
                    return Ok(link).inspect(|it| *current = Current::Started(it.clone()));
                }
                Err(cause) => Current::Failed { cause, at: Instant::now() },
            };
        }
    }
}

fn chosen(
    mut handlers: Vec<HandlerSettings>,
    queues: &[QueueName],
) -> Result<Vec<HandlerSettings>> {
    let names: Vec<_> = handlers.iter().map(|it| it.queue.as_str()).collect();
    ensure!(!names.is_empty(), "the app has no handler");
    if let Some(queue) = queues.iter().find(|queue| !names.contains(&queue.as_str())) {
        bail!("the app has no handler for {queue}, only for {}", names.join(", "));
    }
    handlers
        .retain(|it| queues.is_empty() || queues.iter().any(|queue| queue.as_str() == it.queue));
    Ok(handlers)
}

struct AppHandler {
    app: Arc<App>,
    queue: String,
    policy: RetryPolicy,
}

impl Handler for AppHandler {
    type Job = Payload;

    /// The link keeps the time, since a job is not charged for a start or for another job's block.
    fn policy(&self) -> RetryPolicy {
        self.policy.clone().with_timeout(Duration::MAX)
    }

    async fn handle(&self, _: Payload, ctx: &Context) -> JobResult {
        let link = tokio::select! {
            biased;
            link = self.app.link() => link?,
            () = ctx.stopping() => return Err(JobError::snooze(Duration::ZERO)),
            () = ctx.cancelled() => return Err("the job was cancelled".into()),
        };
        link.work(&self.queue, ctx, self.policy.timeout()).await
    }
}
