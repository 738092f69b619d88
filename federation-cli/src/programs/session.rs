//! The state of one started program, and the worker's answer to each of its requests.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use federation_sdk::{
    JobError,
    internal::{OutputReader, append_log},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    STOP_GRACE,
    protocol::{Code, Op, Refusal, Reply, Request, Status},
    requests::Connection,
    run::{Interruption, Run},
};

/// How long what a persistent program printed before it failed gets to reach the run's log.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    PerJob,
    Persistent,
}

#[derive(Clone)]
pub(super) enum Phase {
    /// The program has not asked for its first job.
    Starting,
    /// The program has asked for a job, and waits.
    Ready,
    Running(Arc<Run>),
    /// The program has finished a job, and has not asked for the next.
    Finished,
    /// The program gets no more jobs, and none of its requests is carried out.
    Closed,
}

pub(super) struct Session {
    mode: Mode,
    pub phase: watch::Sender<Phase>,
    /// Cancelled to send the program SIGTERM.
    pub terminate: CancellationToken,
    /// Why the program must be killed.
    pub fault: watch::Sender<Option<String>>,
    /// Cancelled once the program has ended.
    pub exited: CancellationToken,
    /// The latest run, which also gets what a killed program printed last.
    logged: Mutex<Weak<Run>>,
}

impl Session {
    pub(super) fn new(mode: Mode) -> Self {
        Self {
            mode,
            phase: watch::Sender::new(Phase::Starting),
            terminate: <_>::default(),
            fault: <_>::default(),
            exited: <_>::default(),
            logged: <_>::default(),
        }
    }

    pub(super) fn begin(&self, run: &Arc<Run>) {
        *self.logged.lock() = Arc::downgrade(run);
        self.phase.send_replace(Phase::Running(run.clone()));
    }

    /// Has the program killed, which fails its job. The first cause stands.
    pub(super) fn kill(&self, cause: String) {
        self.phase.send_replace(Phase::Closed);
        self.fault.send_modify(|fault| _ = fault.get_or_insert(cause));
    }

    /// Ends the program. That of a cancelled job first gets time to clean up and report its cost.
    pub(super) async fn end(&self, interruption: Interruption) {
        match interruption {
            Interruption::TimedOut { cause } => self.kill(cause),
            Interruption::Cancelled => {
                self.terminate.cancel();
                if timeout(STOP_GRACE, self.exited.cancelled()).await.is_err() {
                    tracing::warn!("killing the cancelled job's program, which ignored SIGTERM");
                    self.kill("the job was cancelled".into());
                }
            }
        }
    }

    pub(super) fn current_run(&self) -> Option<Arc<Run>> {
        match &*self.phase.borrow() {
            Phase::Running(run) => Some(run.clone()),
            _ => None,
        }
    }

    /// Waits until the phase is one that `is_wanted`, or the program has ended.
    pub(super) async fn until(&self, is_wanted: impl FnMut(&Phase) -> bool) {
        let mut phase = self.phase.subscribe();
        self.exited.run_until_cancelled(async { _ = phase.wait_for(is_wanted).await }).await;
    }

    pub(super) async fn answer(
        &self,
        line: &[u8],
        connection: &mut Connection,
    ) -> Result<Reply, Refusal> {
        let answer = self.carry_out(line, connection).await;
        if let Some(refusal) = answer.as_ref().err().filter(|it| it.code == Code::Invalid) {
            self.kill(refusal.to_string());
        }
        answer
    }

    async fn carry_out(&self, line: &[u8], connection: &mut Connection) -> Result<Reply, Refusal> {
        let Request { run: token, op } =
            Request::parse(line).map_err(|fault| Refusal::invalid(&fault))?;
        let token = token.as_deref();
        match op {
            Op::Next | Op::Finish(_) if self.mode == Mode::PerJob => {
                Err(Refusal::invalid("next and finish need `fedctl work --persistent`"))
            }
            Op::Next => self.next().await,
            Op::Job => Ok(Reply::Job { job: Some(self.run(token)?.facts()?) }),
            Op::Status { wait } => self.status(token, wait).await,
            Op::OfJob(op) => {
                let run = self.run(token)?;
                let answer = connection.carry_out(&run, op).await;
                // A script could go on with an empty answer, so it is killed before it gets one.
                if self.mode == Mode::PerJob
                    && answer.as_ref().is_err_and(|it| it.code == Code::Snooze)
                {
                    run.finish(Err(JobError::snooze(Duration::ZERO)));
                    self.fault.send_modify(|fault| _ = fault.get_or_insert("the job waits".into()));
                    self.exited.cancelled().await;
                }
                answer
            }
            Op::Finish(_) if token.is_none() => Err(Refusal::invalid("field run is missing")),
            Op::Finish(verdict) => {
                if verdict.is_err() {
                    sleep(LAST_OUTPUT_WAIT).await;
                }
                self.run(token)?.finish(verdict);
                self.phase.send_replace(Phase::Finished);
                Ok(Reply::Empty {})
            }
        }
    }

    /// The run that a request is for. A program that is started for one job need not name it.
    fn run(&self, token: Option<&str>) -> Result<Arc<Run>, Refusal> {
        if token.is_none() && self.mode == Mode::Persistent {
            let advice = "a persistent program must name its job: send the job's `run`, \
                          or pass it to fedctl as FED_RUN";
            return Err(Refusal::new(Code::NoJob, advice));
        }
        self.run_unless_ended(token)
    }

    fn run_unless_ended(&self, token: Option<&str>) -> Result<Arc<Run>, Refusal> {
        let run = self.current_run().filter(|run| token.is_none_or(|token| token == run.token));
        run.ok_or_else(|| Refusal::new(Code::NoJob, "the job has ended, or is not this program's"))
    }

    async fn next(&self) -> Result<Reply, Refusal> {
        let phase = self.phase.borrow().clone();
        match phase {
            // A program that has had SIGTERM may exit at any moment, so it gets no further job.
            Phase::Finished if self.terminate.is_cancelled() => {
                self.phase.send_replace(Phase::Closed);
            }
            Phase::Starting | Phase::Finished => _ = self.phase.send_replace(Phase::Ready),
            Phase::Ready | Phase::Running(_) => {
                return Err(Refusal::invalid(
                    "it asked for a second job before it finished the first",
                ));
            }
            Phase::Closed => {}
        }
        self.until(|phase| !matches!(phase, Phase::Ready)).await;
        Ok(Reply::Job { job: self.current_run().map(|run| run.facts()).transpose()? })
    }

    async fn status(&self, token: Option<&str>, wait: bool) -> Result<Reply, Refusal> {
        let run = self.run_unless_ended(token)?;
        if wait {
            let has_ended =
                |phase: &Phase| !matches!(phase, Phase::Running(it) if Arc::ptr_eq(it, &run));
            tokio::select! {
                () = run.ctx.stopping() => {}
                () = self.terminate.cancelled() => {}
                () = self.until(has_ended) => {}
            }
        }
        let batch = run.ctx.envelope().batch().map(Into::into);
        let (stopping, cancelled) = (run.ctx.is_stopping(), self.terminate.is_cancelled());
        Ok(Reply::Status(Status { stopping, cancelled, batch }))
    }
}

impl OutputReader for Session {
    fn may_slow(&self) -> bool {
        self.current_run().is_some_and(|run| run.may_be_slowed())
    }

    fn log(&self, output: &[u8]) {
        self.logged.lock().upgrade().iter().for_each(|run| append_log(&run.ctx, output));
    }
}
