//! Takes an action's jobs out of the dead-letter queue. A long action makes several
//! passes, so that other clients get their turn, and none outlasts `consumer_timeout`.

use std::{
    fmt::Display,
    num::NonZeroU32,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use federation_sdk::{
    DeadJob, DeadLetters, Error, ErrorKind, PublishError,
    internal::{edit_on_replay, stop_pass_on},
};
use tokio::{sync::Notify, time::sleep};

use super::{
    Action, Task,
    status::{Halt, Phase},
    targets::{Counts, Fate},
};
use crate::ops::dlq::{Assignment, edit::edit, replay::why_kept, snapshot::Death};

/// How long a pass goes on after it has found its first job. Other clients wait 30 s.
const PASS_TIME: Duration = Duration::from_secs(15);
/// A client that waits for the queue asks four times a second.
const GAP: Duration = Duration::from_millis(600);
/// How long an action waits for another client's pass.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3600);
/// How many causes for keeping a job are told apart.
const MAX_KEPT_CAUSES: usize = 20;

enum PassEnd {
    /// It has taken as many jobs as it was to, or has seen the whole queue.
    Finished,
    Interrupted,
}

fn failed(error: impl Display) -> Halt {
    Halt::Failed(error.to_string())
}

impl Action {
    /// Takes a sample of that many jobs, or else all, and has the queue read again.
    pub(super) async fn take(&self, sample: Option<usize>) -> Result<(), Halt> {
        if self.counts().left == 0 {
            return Ok(());
        }
        let result = self.make_passes(sample).await;
        // A dashboard that shuts down dismisses its actions, and must not begin another pass.
        if !self.dismiss.is_cancelled() {
            self.snapshots.read_soon(&self.order.domain);
        }
        result
    }

    fn counts(&self) -> Counts {
        self.state.lock().targets.counts()
    }

    async fn make_passes(&self, sample: Option<usize>) -> Result<(), Halt> {
        let mut last_turn = Instant::now();
        self.state.lock().phase = Phase::Waiting;
        let plan = || self.state.lock().targets.plan_pass(sample);
        while let wanted @ 1.. = plan() {
            let opening = async {
                let turn = self.snapshots.turn(&self.order.domain).await?;
                anyhow::Ok((DeadLetters::open(&self.config, &self.order.domain).await?, turn))
            };
            let (pass, turn) = match self.stop.run_until_cancelled(opening).await {
                None => return Err(Halt::Stopped),
                Some(Err(error))
                    if error.downcast_ref().map(Error::kind) == Some(ErrorKind::Busy)
                        && last_turn.elapsed() < BUSY_TIMEOUT =>
                {
                    self.state.lock().phase = Phase::Waiting;
                    continue;
                }
                Some(opened) => opened.map_err(failed)?,
            };
            self.state.lock().phase = Phase::Taking;
            let ended = self.make_pass(pass, wanted).await;
            self.state.lock().targets.set_all(Fate::Taken, Fate::Left);
            match ended.map_err(failed)? {
                PassEnd::Finished => self.state.lock().targets.give_up_on_missing(),
                PassEnd::Interrupted => _ = self.stop.run_until_cancelled(sleep(GAP)).await,
            }
            drop(turn);
            last_turn = Instant::now();
        }
        Ok(())
    }

    async fn make_pass(&self, pass: DeadLetters<'_>, limit: usize) -> Result<PassEnd, Error> {
        let (began, found, is_interrupted) =
            (Instant::now(), Notify::new(), AtomicBool::new(false));
        let time_up = async {
            found.notified().await;
            // Each pass must get past the other jobs first, and that must not be most of its work.
            sleep(PASS_TIME.max(4 * began.elapsed())).await;
        };
        let stop = async {
            self.stop.run_until_cancelled(time_up).await;
            is_interrupted.store(true, Relaxed);
        };
        let pass = pass.with_limit(limit).with_filter(|job| {
            let targets = &mut self.state.lock().targets;
            let Some(at) = targets.pick(Death::of(job)) else { return false };
            let is_purge = self.order.task == Task::Purge;
            // A purge acks each job that passes the filter, and reports only at its end.
            targets.set(at, if is_purge { Fate::Purged } else { Fate::Taken });
            found.notify_one();
            true
        });
        let pass = stop_pass_on(pass, stop);
        match &self.order.task {
            Task::Purge => pass.purge().await?,
            Task::Replay { assignments, rate, .. } => self.replay(pass, assignments, *rate).await?,
        };
        Ok(if is_interrupted.load(Relaxed) { PassEnd::Interrupted } else { PassEnd::Finished })
    }

    async fn replay<'a>(
        &self,
        pass: DeadLetters<'a>,
        assignments: &'a [Assignment],
        rate: NonZeroU32,
    ) -> Result<usize, Error> {
        let pass = match assignments {
            [] => pass,
            _ => edit_on_replay(pass, |job| Ok(edit(job, assignments)?.envelope)),
        };
        pass.with_rate(rate).replay(|job, result| self.note(job, result)).await
    }

    fn note(&self, job: &DeadJob, result: Result<(), PublishError>) {
        let state = &mut *self.state.lock();
        let Some(at) = state.targets.find(Death::of(job), Fate::Taken) else { return };
        let has_row = self.config.has_database() && state.targets.get(at).batch.is_some();
        match result {
            // The ledger says what became of a job that needed no replay, too.
            Ok(()) | Err(PublishError::Needless { .. }) => {
                state.targets.set(at, if has_row { Fate::InLedger } else { Fate::InBroker });
                state.targets.queues.extend(job.queue().map(str::to_owned));
            }
            Err(error) => {
                state.targets.set(at, Fate::Kept);
                let cause = why_kept(error);
                if state.kept.len() < MAX_KEPT_CAUSES || state.kept.contains_key(&cause) {
                    state.kept.entry(cause).or_insert((0, job.id())).0 += 1;
                }
            }
        }
    }
}
