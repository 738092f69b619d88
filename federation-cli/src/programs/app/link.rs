//! The connection to one app, over which all its jobs and their requests go.

use std::{
    collections::{HashMap, HashSet},
    future::pending,
    io,
    sync::{
        Arc, Once,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use federation_sdk::{
    Context, JobError, JobErrorKind, JobId, JobResult,
    internal::{append_log, inside_step, traceparent},
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{Notify, mpsc},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    gather::Gatherers,
    message::{Action, JobMessage, JobNumber, Notice, Outbox, RequestId},
};
use crate::programs::{
    STOP_GRACE,
    protocol::{Code, Fields, MAX_LINE_BYTES, Refusal, Reply},
    requests::Connection,
    run::{Interruption, Run},
};

/// How many jobs are remembered as having had their free run.
const MAX_EXCUSED: usize = 10_000;

pub(super) struct Link {
    pub outbox: Outbox,
    jobs: Mutex<HashMap<JobNumber, HeldJob>>,
    last_number: AtomicU32,
    gatherers: Gatherers,
    /// The jobs that have failed once beside a block, at no cost to their attempts.
    excused: Mutex<HashSet<JobId>>,
    stopping: Once,
    /// Cancelled once a job would not stop. The process then gets no more.
    pub retired: CancellationToken,
    /// Cancelled once the process has ended, unless it crashed.
    pub closed: CancellationToken,
    has_no_job: Notify,
}

struct HeldJob {
    run: Arc<Run>,
    channels: HashMap<u64, Channel>,
}

/// The requests of one channel share a state, as those of a program's connection do.
struct Channel {
    requests: mpsc::UnboundedSender<Request>,
    _task: AbortOnDropHandle<()>,
}

struct Request {
    id: RequestId,
    action: Action,
    /// The key of the step whose call makes it.
    inside: Option<String>,
}

/// Dropping it takes the job from the app.
struct Holding<'a> {
    link: &'a Link,
    number: JobNumber,
}

impl Link {
    /// The future writes to the app, and ends only if that fails.
    pub(super) fn new(
        mut writer: impl AsyncWrite + Unpin,
    ) -> (Arc<Self>, impl Future<Output = io::Result<()>>) {
        let (lines, mut unwritten) = mpsc::unbounded_channel();
        let writing = async move {
            let mut lines: Vec<String> = Vec::new();
            while unwritten.recv_many(&mut lines, 256).await > 0 {
                writer.write_all(std::mem::take(&mut lines).concat().as_bytes()).await?;
                writer.flush().await?;
            }
            Ok(())
        };
        let (jobs, last_number, excused, retired, closed, has_no_job) = <_>::default();
        let (outbox, stopping) = (Outbox(lines), Once::new());
        let gatherers = Gatherers::new(outbox.clone());
        (
            Self {
                outbox,
                jobs,
                last_number,
                gatherers,
                excused,
                stopping,
                retired,
                closed,
                has_no_job,
            }
            .into(),
            writing,
        )
    }

    pub(super) fn takes_jobs(&self) -> bool {
        !self.retired.is_cancelled() && !self.closed.is_cancelled()
    }

    /// The runs that the app has not finished.
    pub(super) fn runs(&self) -> Vec<(JobNumber, Arc<Run>)> {
        let jobs = self.jobs.lock();
        let open = jobs.iter().filter(|(_, job)| job.run.given_verdict().is_none());
        open.map(|(number, job)| (*number, job.run.clone())).collect()
    }

    /// Resolves once the process is retired, and its other jobs have ended.
    pub(super) async fn drained(&self) {
        self.retired.cancelled().await;
        while !self.jobs.lock().is_empty() {
            self.has_no_job.notified().await;
        }
    }

    pub(super) async fn work(&self, queue: &str, ctx: &Context, limit: Duration) -> JobResult {
        let run = Run::begin(ctx, limit);
        let holding = self.begin(queue, &run);
        let tell_of_stop = async {
            ctx.stopping().await;
            self.tell_of_stop();
            pending().await
        };
        let verdict = tokio::select! {
            biased;
            verdict = run.finished() => verdict,
            () = self.closed.cancelled() => return Err(JobError::snooze(Duration::ZERO)),
            interruption = run.interrupted() => {
                self.outbox.send(&Notice::Interrupt { job: holding.number });
                let stopped = timeout(STOP_GRACE, self.closed.run_until_cancelled(run.finished())).await;
                if stopped.is_err() {
                    tracing::warn!("this job's handler will not stop, so its process gets no more jobs and is replaced");
                }
                match interruption {
                    Interruption::TimedOut { cause } => Err(cause.into()),
                    Interruption::Cancelled => Err("the job was cancelled".into()),
                }
            }
            never = tell_of_stop => never,
        };
        verdict.map_err(|error| self.unless_excused(&run, error))
    }

    /// A block can make the other jobs' own deadlines pass. Each of those gets one more run for free.
    fn unless_excused(&self, run: &Run, error: JobError) -> JobError {
        if error.kind() != JobErrorKind::Retry || !run.was_only_blocked_by_others() {
            return error;
        }
        let mut excused = self.excused.lock();
        if excused.len() == MAX_EXCUSED {
            excused.clear();
        }
        if !excused.insert(run.ctx.id()) {
            return error;
        }
        tracing::warn!(%error, "the job failed while another blocked its process, so it spends no attempt");
        JobError::snooze(error.wait().unwrap_or_default())
    }

    fn tell_of_stop(&self) {
        self.stopping.call_once(|| self.outbox.send(&Notice::Stopping));
    }

    fn begin(&self, queue: &str, run: &Arc<Run>) -> Holding<'_> {
        let (number, ctx) = (self.last_number.fetch_add(1, Relaxed).wrapping_add(1), &run.ctx);
        self.jobs.lock().insert(number, HeldJob { run: run.clone(), channels: HashMap::new() });
        let notice = Notice::Job {
            job: number,
            queue,
            attempt: ctx.attempt(),
            is_last_attempt: ctx.is_last_attempt(),
            is_tracked: ctx.is_tracked(),
            keeps_checkpoints: ctx.keeps_checkpoints(),
            traceparent: traceparent(ctx),
        };
        self.outbox.send_with(&notice, ctx.envelope().as_json());
        Holding { link: self, number }
    }

    /// Reads the app's lines until it closes the connection. The error says what it did wrong.
    pub(super) async fn read(
        self: &Arc<Self>,
        mut reader: impl AsyncBufRead + Unpin,
    ) -> Result<(), String> {
        loop {
            let mut line = Vec::new();
            let read =
                (&mut reader).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await;
            // A process that dies may leave half a line.
            if read.is_err() || !line.ends_with(b"\n") && line.len() <= MAX_LINE_BYTES {
                return Ok(());
            }
            self.take(&line).map_err(|fault| format!("the app sent an invalid line: {fault}"))?;
        }
    }

    fn take(self: &Arc<Self>, line: &[u8]) -> Result<(), String> {
        let mut fields = Fields::of(line)?;
        let op: String = fields.required("op")?;
        if op == "called" {
            return self.gatherers.end_call(fields);
        }
        let (number, id): (JobNumber, Option<RequestId>) =
            (fields.required("job")?, fields.optional("id")?);
        let (channel, inside) =
            (fields.optional("channel")?.unwrap_or_default(), fields.optional("inside")?);
        let mut jobs = self.jobs.lock();
        let Some(HeldJob { run, channels }) = jobs.get_mut(&number) else {
            id.into_iter()
                .for_each(|id| self.reply(id, Err(Refusal::new(Code::NoJob, "the job has ended"))));
            return Ok(());
        };
        match (JobMessage::read(&op, fields), id) {
            (Ok(JobMessage::Close), _) => drop(channels.remove(&channel)),
            (Ok(JobMessage::Log(text)), _) => append_log(&run.ctx, text.as_bytes()),
            (Ok(JobMessage::Finish(verdict)), _) => run.finish(verdict),
            (Ok(JobMessage::Request(action)), Some(id)) => {
                let channel =
                    channels.entry(channel).or_insert_with(|| self.open_channel(run.clone()));
                let _ = channel.requests.send(Request { id, action, inside });
            }
            // Those that want no reply never wait, so they take effect in their order.
            (Ok(JobMessage::Request(action)), None) => {
                let request = Request { id: 0, action, inside };
                let answer = self.answer(run, request, &mut Connection::default()).now_or_never();
                if let Some(refusal) =
                    answer.and_then(Result::err).filter(|it| it.code != Code::NoJob)
                {
                    run.refuse(&refusal.to_string());
                }
            }
            (Err(fault), Some(id)) => self.reply(id, Err(Refusal::new(Code::DeadLetter, fault))),
            (Err(fault), None) => run.refuse(&format!("{op}: {fault}")),
        }
        Ok(())
    }

    fn open_channel(self: &Arc<Self>, run: Arc<Run>) -> Channel {
        let (link, (requests, mut unanswered)) =
            (self.clone(), mpsc::unbounded_channel::<Request>());
        let task = tokio::spawn(async move {
            let mut connection = Connection::default();
            while let Some(request) = unanswered.recv().await {
                link.reply(request.id, link.answer(&run, request, &mut connection).await);
            }
        });
        Channel { requests, _task: AbortOnDropHandle::new(task) }
    }

    async fn answer(
        &self,
        run: &Arc<Run>,
        request: Request,
        connection: &mut Connection,
    ) -> Result<Reply, Refusal> {
        let Request { id, action, inside } = request;
        let answering = async {
            match action {
                Action::Op(op) => connection.carry_out(run, op).await,
                Action::Gather(gather) => {
                    let step = run
                        .calls
                        .step(&gather.step)
                        .ok_or(Refusal::new(Code::NoJob, "the step has ended"))?;
                    run.call(self.gatherers.gather(step, id, gather)).await?;
                    Ok(Reply::Empty {})
                }
            }
        };
        match inside.and_then(|key| run.calls.step(&key)) {
            Some(step) => inside_step(step, answering).await,
            None => answering.await,
        }
    }

    fn reply(&self, id: RequestId, answer: Result<Reply, Refusal>) {
        self.outbox.send(&Notice::Reply {
            id,
            reply: answer.unwrap_or_else(|error| Reply::Refused { error }),
        });
    }
}

impl Drop for Holding<'_> {
    fn drop(&mut self) {
        let Self { link, number } = *self;
        let job = link.jobs.lock().remove(&number);
        if job.is_some_and(|job| job.run.given_verdict().is_none()) {
            link.outbox.send(&Notice::Interrupt { job: number });
            link.retired.cancel();
            link.tell_of_stop();
        }
        if link.retired.is_cancelled() {
            link.has_no_job.notify_one();
        }
    }
}
