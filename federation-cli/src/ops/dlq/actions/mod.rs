//! Replays and purges that run in the background, over the jobs that a snapshot showed.
//! A replay goes on to find out how its jobs ended.

mod passes;
mod status;
mod targets;
mod watch;

use std::{collections::VecDeque, num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use federation_sdk::{Config, Domain, JobId, internal::fresh_id};
use parking_lot::Mutex;
use status::{ActionStatus, Halt, Phase, State};
use targets::Targets;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Assignment, Filter, Snapshots};
use crate::ops::activity::{self, Actor, NewActivity};

/// How many jobs a trial sends.
const TRIAL_JOBS: usize = 5;
const MAX_RUNNING: usize = 100;
/// How many actions that have ended are remembered.
const MAX_ENDED: usize = 100;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

/// What to do, and to which jobs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Order {
    pub domain: Domain,
    /// The snapshot that was shown. A job that has died since is left alone.
    pub version: u64,
    pub filter: Filter,
    pub task: Task,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Task {
    Replay {
        assignments: Vec<Assignment>,
        /// At most this many jobs a second.
        rate: NonZeroU32,
        /// Sends five jobs, spread over the causes, and the rest only once those have succeeded.
        has_trial: bool,
    },
    Purge,
}

/// What an operator can tell an action that runs.
#[derive(Debug, Clone, Copy)]
pub enum Signal {
    /// Take no more jobs. Those that were sent are still watched.
    Stop,
    /// Send the rest without waiting for the trial.
    Proceed,
    /// Stop, and end without waiting for the jobs that were sent.
    Dismiss,
}

/// Clones share their actions.
#[derive(Clone)]
pub struct Actions {
    config: Config,
    snapshots: Snapshots,
    /// The newest is first.
    known: Arc<Mutex<VecDeque<Arc<Action>>>>,
    tasks: TaskTracker,
}

struct Action {
    id: JobId,
    order: Order,
    actor: Actor,
    config: Config,
    snapshots: Snapshots,
    state: Mutex<State>,
    /// A child of `dismiss`.
    stop: CancellationToken,
    proceed: CancellationToken,
    dismiss: CancellationToken,
}

impl Actions {
    pub fn new(config: &Config, snapshots: &Snapshots) -> Self {
        let (config, snapshots) = (config.clone(), snapshots.clone());
        Self { config, snapshots, known: <_>::default(), tasks: TaskTracker::new() }
    }

    /// Starts an action. An order that is given twice, as by a double click, starts one.
    pub fn start(&self, actor: &Actor, order: Order) -> Result<ActionStatus> {
        let mut known = self.known.lock();
        let running: Vec<_> = known.iter().filter(|action| action.is_running()).collect();
        if let Some(same) = running.iter().find(|it| it.order == order && !it.stop.is_cancelled()) {
            return Ok(same.status());
        }
        ensure!(running.len() < MAX_RUNNING, "{MAX_RUNNING} actions are running: stop one first");
        let dlq = order.domain.dlq();
        let snapshot = self.snapshots.view(&order.domain).snapshot;
        let snapshot =
            snapshot.with_context(|| format!("{dlq} has not been read: look at it first"))?;
        let targets = Targets::new(snapshot.shown(&order.filter, order.version));
        ensure!(
            targets.counts().total > 0,
            "none of the jobs that were shown is still in {dlq}: look at it again"
        );
        let dismiss = CancellationToken::new();
        let action = Arc::new(Action {
            id: fresh_id(),
            order,
            actor: actor.clone(),
            config: actor.sign(&self.config),
            snapshots: self.snapshots.clone(),
            state: Mutex::new(State::new(targets)),
            stop: dismiss.child_token(),
            proceed: CancellationToken::new(),
            dismiss,
        });
        let mut ended = 0;
        known.retain(|action| {
            ended += usize::from(!action.is_running());
            action.is_running() || ended < MAX_ENDED
        });
        known.push_front(action.clone());
        self.tasks.spawn(action.clone().run());
        Ok(action.status())
    }

    /// The newest is first.
    pub fn list(&self) -> Vec<ActionStatus> {
        self.known.lock().iter().map(|action| action.status()).collect()
    }

    pub fn get(&self, id: &str) -> Option<ActionStatus> {
        self.find(id).map(|action| action.status())
    }

    /// `None` if there is no such action.
    pub fn signal(&self, id: &str, signal: Signal) -> Option<ActionStatus> {
        let action = self.find(id)?;
        match signal {
            Signal::Stop => action.stop.cancel(),
            Signal::Proceed => action.proceed.cancel(),
            Signal::Dismiss => action.dismiss.cancel(),
        }
        Some(action.status())
    }

    /// Ends every action, once its jobs in flight are settled and it is on record.
    pub async fn shut_down(&self) {
        self.known.lock().iter().for_each(|action| action.dismiss.cancel());
        self.tasks.close();
        _ = timeout(SHUTDOWN_TIMEOUT, self.tasks.wait()).await;
    }

    fn find(&self, id: &str) -> Option<Arc<Action>> {
        let id: JobId = id.parse().ok()?;
        self.known.lock().iter().find(|action| action.id == id).cloned()
    }
}

impl Action {
    fn is_running(&self) -> bool {
        self.state.lock().phase != Phase::Ended
    }

    async fn run(self: Arc<Self>) {
        let taking = async {
            let halt = self.take_jobs().await.err();
            let mut state = self.state.lock();
            (state.halt, state.phase) = (halt, Phase::Watching);
        };
        // The beginning is on record too, in case this process is killed.
        let beginning = self.record(self.status().beginning());
        tokio::join!(beginning, taking, self.dismiss.run_until_cancelled(self.watch()));
        self.state.lock().targets.close();
        self.record(self.status().outcome()).await;
        let mut state = self.state.lock();
        (state.phase, state.finished_at) = (Phase::Ended, Some(Utc::now()));
    }

    async fn take_jobs(&self) -> Result<(), Halt> {
        if self.has_trial() {
            self.take(Some(TRIAL_JOBS)).await?;
            self.await_trial().await?;
        }
        self.take(None).await
    }

    fn has_trial(&self) -> bool {
        matches!(self.order.task, Task::Replay { has_trial: true, .. })
            && self.state.lock().targets.counts().total > TRIAL_JOBS
    }

    async fn await_trial(&self) -> Result<(), Halt> {
        self.state.lock().phase = Phase::Trying;
        loop {
            let counts = self.state.lock().targets.counts();
            if self.stop.is_cancelled() {
                return Err(Halt::Stopped);
            } else if counts.left == 0 {
                return Ok(());
            } else if counts.kept > 0 || counts.sent > counts.pending + counts.successes() {
                return Err(Halt::TrialFailed);
            } else if counts.pending == 0 || self.proceed.is_cancelled() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// An action needs no database, so one that is down does not fail it.
    async fn record(&self, detail: String) {
        let action = if self.order.task == Task::Purge { "dlq purge" } else { "replay-dlq" };
        let subject = self.order.domain.as_str();
        let done = NewActivity { action, subject, reason: None, detail: Some(&detail) };
        if let Err(error) = activity::record(&self.config, &self.actor, done).await {
            self.state.lock().record_error = Some(format!("{error:#}"));
        }
    }
}
