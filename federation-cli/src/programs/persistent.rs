//! The handler that keeps a program running for each slot, and gives it job after job.

use std::{
    future::pending,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use federation_sdk::{
    Context, Error, Handler, JobError, JobErrorKind, JobResult, Program, RetryPolicy, Worker,
};
use futures_util::future::join_all;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Settings, failure,
    protocol::{KEY_VARIABLE, RUN_VARIABLE},
    run::Run,
    run::when_set,
    server::run_program,
    session::{Mode, Phase, Session},
    socket::SocketFile,
};
use crate::input::Payload;

/// How long a program gets to exit by itself once it has been told that no job follows.
const EXIT_DEADLINE: Duration = Duration::from_secs(5);
const CONNECTED_POLL: Duration = Duration::from_millis(50);

pub struct Persistent {
    settings: Settings,
    start_timeout: Duration,
    /// The programs that have no job. A slot takes one out for the length of a job.
    idle: Mutex<Vec<Instance>>,
    starts: AtomicUsize,
}

impl Persistent {
    pub fn new(settings: Settings, start_timeout: Duration) -> Self {
        Self { settings, start_timeout, idle: <_>::default(), starts: <_>::default() }
    }

    /// Runs `worker`, whose handler this is, and starts a program for each of its slots.
    pub async fn run(&self, worker: Worker, slots: usize) -> Result<(), Error> {
        let handle = worker.handle();
        let start_programs = async {
            // A worker that cannot connect should fail before any program loads a model.
            while !handle.is_ready() {
                sleep(CONNECTED_POLL).await;
            }
            for _ in self.starts.load(Relaxed)..slots {
                let instance = self.start();
                self.idle().push(instance);
            }
            pending().await
        };
        let result = tokio::select! {
            result = worker.run() => result,
            never = start_programs => never,
        };
        let idle = std::mem::take(&mut *self.idle());
        join_all(idle.into_iter().map(Instance::close)).await;
        result
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Instance>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self) -> Instance {
        self.starts.fetch_add(1, Relaxed);
        Instance::start(self.settings.program.clone())
    }

    /// Takes an idle program, and prefers one that is ready to one that is starting or has ended.
    fn take_idle(&self) -> Option<Instance> {
        let mut idle = self.idle();
        let readiness = |at: &usize| {
            let session = &idle[*at].session;
            match *session.phase.borrow() {
                _ if session.exited.is_cancelled() => 3,
                Phase::Ready => 0,
                Phase::Finished => 1,
                _ => 2,
            }
        };
        let best = (0..idle.len()).min_by_key(readiness)?;
        Some(idle.remove(best))
    }

    /// A program that waits for a job. One that ended between jobs is replaced.
    async fn ready_instance(&self) -> Result<Instance, JobError> {
        let instance = match self.take_idle() {
            Some(instance) if instance.is_starting() => instance,
            Some(instance) if instance.ready(self.start_timeout).await.is_ok() => {
                return Ok(instance);
            }
            _ => self.start(),
        };
        match instance.ready(self.start_timeout).await {
            Ok(()) => Ok(instance),
            // The signal that stops the worker has ended the program.
            Err(error) if error.kind() == JobErrorKind::Snooze => Err(error),
            Err(error) => Err(JobError::unavailable(format!("the program did not start: {error}"))),
        }
    }
}

impl Handler for Persistent {
    type Job = Payload;

    fn policy(&self) -> RetryPolicy {
        // A job may wait for an old program that hangs, and then for its replacement.
        self.settings.policy(self.start_timeout.saturating_mul(2))
    }

    async fn handle(&self, _: Payload, ctx: &Context) -> JobResult {
        let instance = tokio::select! {
            biased;
            instance = self.ready_instance() => instance?,
            () = ctx.stopping() => return Err(JobError::snooze(Duration::ZERO)),
            () = ctx.cancelled() => return Err("the job was cancelled".into()),
        };
        let verdict = instance.work(Run::begin(ctx, self.settings.timeout)).await;
        // A program that has ended is replaced at once, so that it is ready for the next job.
        let needs_restart = instance.session.exited.is_cancelled() && !ctx.is_stopping();
        let instance = if needs_restart { self.start() } else { instance };
        self.idle().push(instance);
        verdict
    }
}

/// One started program. Dropping it kills the program.
struct Instance {
    session: Arc<Session>,
    /// Once the program has ended, the verdict on any job that it held.
    ending: watch::Sender<Option<JobError>>,
    _task: AbortOnDropHandle<()>,
}

impl Instance {
    fn start(program: Program) -> Self {
        let session = Arc::new(Session::new(Mode::Persistent));
        let ending = watch::Sender::default();
        let task = tokio::spawn({
            let (session, ending) = (session.clone(), ending.clone());
            async move {
                let error = run_to_end(program, &session).await;
                session.exited.cancel();
                ending.send_replace(Some(error));
            }
        });
        Self { session, ending, _task: AbortOnDropHandle::new(task) }
    }

    fn is_starting(&self) -> bool {
        matches!(*self.session.phase.borrow(), Phase::Starting)
            && !self.session.exited.is_cancelled()
    }

    /// Waits until the program asks for a job.
    async fn ready(&self, deadline: Duration) -> Result<(), JobError> {
        let is_ready = |phase: &Phase| matches!(phase, Phase::Ready);
        if timeout(deadline, self.session.until(is_ready)).await.is_err() {
            self.session.kill(format!("it asked for no job within {deadline:?} (--start-timeout)"));
        } else if !self.session.exited.is_cancelled() {
            return Ok(());
        }
        Err(when_set(&self.ending).await)
    }

    async fn work(&self, run: Arc<Run>) -> JobResult {
        self.session.begin(&run);
        let interruption = tokio::select! {
            biased;
            verdict = run.verdict() => return verdict,
            error = when_set(&self.ending) => return Err(error),
            interruption = run.interrupted() => interruption,
        };
        self.session.end(interruption).await;
        Err(when_set(&self.ending).await)
    }

    /// Tells the program that no job follows, and gives it time to exit.
    async fn close(self) {
        if !self.is_starting() {
            self.session.phase.send_replace(Phase::Closed);
            let _ = timeout(EXIT_DEADLINE, when_set(&self.ending)).await;
        }
    }
}

async fn run_to_end(program: Program, session: &Session) -> JobError {
    // A token that this process has inherited names no job of the program's.
    let program = program.with_env(RUN_VARIABLE, "").with_env(KEY_VARIABLE, "");
    let output = match SocketFile::listen() {
        Ok(socket) => run_program(program, b"", Some(socket), session).await,
        Err(error) => Err(JobError::unavailable(error)),
    };
    let (error, is_clean) = match output {
        Ok(output) if output.status.success() => {
            let cause = "the program exited with 0, but a persistent one must ask for jobs \
                         and finish them through FED_SOCKET";
            (cause.into(), !matches!(*session.phase.borrow(), Phase::Starting))
        }
        Ok(output) => (failure(&output), false),
        Err(error) => (error.clone(), error.kind() == JobErrorKind::Snooze),
    };
    // A program that ends between jobs would otherwise leave no cause in the log.
    if !is_clean && !session.terminate.is_cancelled() && session.current_run().is_none() {
        tracing::warn!(cause = %error, "a persistent program has ended");
    }
    error
}
