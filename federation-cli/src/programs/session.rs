//! The state of one started program, and the worker's answer to each of its requests.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use federation_sdk::{
    JobError, JobErrorKind,
    internal::{OutputReader, append_log},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    joins::Joins,
    protocol::{
        CallResult, ChildPage, Code, Loaded, Op, Published, Refusal, Reply, Request, Saved,
        Signalled, Status,
    },
    run::{Interruption, Run},
    steps::OpenCall,
};

/// The time from SIGTERM to SIGKILL when a job is cancelled. The worker drops the
/// handler after 10 s, and killing a program and reading its last output take up to 3 s.
const TERMINATE_GRACE: Duration = Duration::from_secs(7);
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

/// What the worker remembers between the requests of one connection.
#[derive(Default)]
pub(super) struct Connection {
    joins: Joins,
    call: Option<OpenCall>,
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
                if timeout(TERMINATE_GRACE, self.exited.cancelled()).await.is_err() {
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
        let Connection { joins, call } = connection;
        let Request { run: token, op } =
            Request::parse(line).map_err(|fault| self.invalid(&fault))?;
        let token = token.as_deref();
        match op {
            Op::Next | Op::Finish(_) if self.mode == Mode::PerJob => {
                Err(self.invalid("next and finish need `fedctl work --persistent`"))
            }
            Op::Publish { .. }
            | Op::Join(_)
            | Op::SetResult(_)
            | Op::Sleep { .. }
            | Op::Wait { .. }
                if call
                    .as_ref()
                    .zip(self.current_run())
                    .is_some_and(|(call, run)| call.is_of(&run)) =>
            {
                Err(Refusal::new(
                    Code::DeadLetter,
                    "this cannot be inside a step, which a later run passes: put it after the step",
                ))
            }
            Op::Next => self.next().await,
            Op::Job => Ok(Reply::Job { job: Some(self.run(token)?.facts()?) }),
            Op::Status { wait } => self.status(token, wait).await,
            Op::Publish { payload, options } => {
                let run = self.run(token)?;
                // The block delays the call, which must begin inside the job's span.
                let id = run.call(async { run.ctx.publish_with(&payload, options).await }).await?;
                Ok(Reply::Published(Published { id }))
            }
            Op::LoadCheckpoint => {
                let run = self.run(token)?;
                Ok(Reply::Loaded(Loaded { checkpoint: run.call(run.ctx.load_checkpoint()).await? }))
            }
            Op::SaveCheckpoint(value) => {
                let run = self.run(token)?;
                run.call(run.ctx.save_checkpoint(&value)).await?;
                Ok(Reply::Saved(Saved { kept: run.ctx.keeps_checkpoints() }))
            }
            Op::Progress { done, total, note } => {
                let ctx = &self.run(token)?.ctx;
                match note {
                    Some(note) => ctx.progress_with_note(done, total, &note),
                    None => ctx.progress(done, total),
                }
                Ok(Reply::Empty {})
            }
            Op::SetResult(result) => {
                self.run(token)?.ctx.set_result(&result)?;
                Ok(Reply::Empty {})
            }
            Op::AddCost { amount, step } => {
                let run = self.run(token)?;
                match step.and_then(|key| run.calls.step(&key)) {
                    Some(step) => step.add_cost(amount),
                    None => run.ctx.add_cost(amount),
                }
                Ok(Reply::Empty {})
            }
            Op::AddUsage { name, amount, step } => {
                self.run(token)?
                    .calls
                    .step(&step)
                    .ok_or_else(step_has_ended)?
                    .add_usage(&name, amount);
                Ok(Reply::Empty {})
            }
            Op::SetUnits { step, units } => {
                self.run(token)?.calls.step(&step).ok_or_else(step_has_ended)?.set_units(units);
                Ok(Reply::Empty {})
            }
            Op::RetryAfter { step, wait } => self
                .run(token)?
                .calls
                .set_retry_after(&step, wait)
                .then_some(Reply::Empty {})
                .ok_or_else(step_has_ended),
            Op::Step(step) => {
                let run = self.run(token)?;
                if call.take().is_some_and(|call| call.is_of(&run)) {
                    return Err(self.invalid("it began a second step on one connection"));
                }
                self.unless_snoozed(&run, OpenCall::begin(&run, step, call)).await.map(Reply::Step)
            }
            Op::FinishStep(given) => {
                let (run, has_failed) = (self.run(token)?, matches!(given, CallResult::Failed(_)));
                let open = call.take().filter(|call| call.is_of(&run));
                let open =
                    open.ok_or_else(|| self.invalid("no step was begun on this connection"))?;
                match self.unless_snoozed(&run, open.finish(&run, given, call)).await {
                    Err(_) if has_failed => Ok(Reply::Empty {}),
                    state => state.map(Reply::Step),
                }
            }
            Op::Sleep { name, duration } => {
                let run = self.run(token)?;
                self.unless_snoozed(&run, run.ctx.sleep(&name, duration)).await?;
                Ok(Reply::Empty {})
            }
            Op::Wait { name, timeout } => {
                let run = self.run(token)?;
                let waiting = run.ctx.wait_for(&name, timeout.unwrap_or(Duration::MAX));
                let value = self.unless_snoozed(&run, waiting).await?;
                Ok(Reply::Signalled(Signalled { timed_out: value.is_none(), value }))
            }
            Op::AddChildren { children, options } => {
                joins.of(&*self.run(token)?).add(children, &options)?;
                Ok(Reply::Empty {})
            }
            Op::Join(join) => {
                let run = self.run(token)?;
                let added = joins.of(&run).added();
                // Children that went to another connection would be left out unnoticed.
                if added != join.count {
                    let fault = format!(
                        "count is {}, but {added} children were added on this connection",
                        join.count
                    );
                    return Err(self.invalid(&fault));
                }
                Ok(Reply::Published(Published { id: run.call(joins.join(&run.ctx, join)).await? }))
            }
            Op::List { listing, from } => {
                let run = self.run(token)?;
                let children = run.call(joins.of(&run).page(&run.ctx, listing, from)).await?;
                Ok(Reply::Children(ChildPage { children }))
            }
            Op::Finish(_) if token.is_none() => Err(self.invalid("field run is missing")),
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

    /// Makes a call that may end the run for now. A script could go on with an empty answer, so a
    /// program that was started for the job is then killed before it gets one.
    async fn unless_snoozed<T>(
        &self,
        run: &Run,
        call: impl Future<Output = Result<T, JobError>>,
    ) -> Result<T, Refusal> {
        let result = run.call(call).await;
        if let (Err(error), Mode::PerJob) = (&result, self.mode)
            && error.kind() == JobErrorKind::Snooze
        {
            run.finish(Err(error.clone()));
            self.fault.send_modify(|fault| _ = fault.get_or_insert("the job waits".into()));
            self.exited.cancelled().await;
        }
        Ok(result?)
    }

    fn invalid(&self, fault: &str) -> Refusal {
        let cause = format!("the program sent an invalid request: {fault}");
        self.kill(cause.clone());
        Refusal::new(Code::Invalid, cause)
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
                return Err(self.invalid("it asked for a second job before it finished the first"));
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

fn step_has_ended() -> Refusal {
    Refusal::new(Code::NoJob, "the step has ended")
}

impl OutputReader for Session {
    fn may_slow(&self) -> bool {
        self.current_run().is_some_and(|run| run.may_be_slowed())
    }

    fn log(&self, output: &[u8]) {
        self.logged.lock().upgrade().iter().for_each(|run| append_log(&run.ctx, output));
    }
}
