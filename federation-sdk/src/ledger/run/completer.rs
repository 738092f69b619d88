//! Writes a process's outcomes, many in one statement, and then starts whatever waited for them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use federation_core::{
    Outcome,
    internal::{error_shape, group_id},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{Feeder, Lease, end_joins, streaks};
use crate::{
    error::Error,
    handler::WaitsFor,
    ledger::{
        Recorded,
        settings::enforce_limits,
        state::{BatchId, Transition},
        submit::milliseconds,
    },
    postgres::{Statements, ascii_only, column, row},
    process::identity,
    runtime,
};

/// How long an outcome that nobody waits for stays here, for others to join it.
const LINGER: Duration = Duration::from_millis(20);
/// So many outcomes are written without lingering.
const ENOUGH: usize = 48;
const MAX_OUTCOMES: usize = 256;
const MAX_RESULT_BYTES: usize = 4 * 1024 * 1024;
/// The pause before another try, after an error or at a row that is locked.
const RETRY: Duration = Duration::from_millis(100);

/// How a run ended.
pub(super) struct Ending {
    pub lease: Arc<Lease>,
    pub outcome: Outcome,
    pub wait: Duration,
    pub result: Option<String>,
    /// The last steps that the job made, which wait for it.
    pub last_steps: Vec<Uuid>,
}

impl Ending {
    fn waits_for(&self) -> Option<&'static str> {
        let waits_for = self
            .lease
            .report
            .waits_for()
            .filter(|_| matches!(self.outcome, Outcome::Snoozed { .. }));
        waits_for.map(|it| if it == WaitsFor::Signal { "signal" } else { "sleep" })
    }
}

enum Request {
    /// Without a reply, the completer keeps trying by itself.
    Write(Ending, Option<oneshot::Sender<Result<Recorded, Error>>>),
    /// It is dropped when all that came before it is written.
    Flush(#[expect(dead_code, reason = "dropping it is the answer")] oneshot::Sender<()>),
}

pub(super) struct Completer(mpsc::UnboundedSender<Request>);

impl Completer {
    pub(super) fn new(feeder: Arc<Feeder>) -> (Self, AbortOnDropHandle<()>) {
        let (sender, requests) = mpsc::unbounded_channel();
        (Self(sender), runtime::spawn(serve(feeder, requests)))
    }

    /// Returns at once. If the process dies first, the lease lapses and the job runs again.
    pub(super) fn write_soon(&self, ending: Ending) {
        let _ = self.0.send(Request::Write(ending, None));
    }

    pub(super) async fn write(&self, ending: Ending) -> Result<Recorded, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Request::Write(ending, Some(reply)));
        answer.await.unwrap_or_else(|_| Err(Error::unavailable("the worker has stopped")))
    }

    pub(super) async fn flush(&self) {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Request::Flush(reply));
        let _ = answer.await;
    }
}

async fn serve(feeder: Arc<Feeder>, mut requests: mpsc::UnboundedReceiver<Request>) {
    let mut waiting = Vec::new();
    loop {
        if waiting.is_empty() && requests.recv_many(&mut waiting, MAX_OUTCOMES).await == 0 {
            return;
        }
        let deadline = Instant::now() + LINGER;
        while waiting.len() < ENOUGH
            && waiting.iter().all(|it| matches!(it, Request::Write(_, None)))
            && let Ok(1..) =
                timeout_at(deadline, requests.recv_many(&mut waiting, MAX_OUTCOMES)).await
        {}
        waiting.extend(std::iter::from_fn(|| requests.try_recv().ok()));
        let before = waiting.len();
        waiting = write_some(&feeder, waiting).await;
        if waiting.iter().all(|it| matches!(it, Request::Flush(_))) {
            waiting.clear();
        } else if waiting.len() == before {
            sleep(RETRY).await;
        }
    }
}

row! {
    struct Written {
        run: Uuid,
        is_cancelled: bool,
        has_streak: bool,
    }
}

/// Returns the requests that remain.
async fn write_some(feeder: &Feeder, requests: Vec<Request>) -> Vec<Request> {
    // A statement can change a row only once, so a job's second outcome waits for the next.
    let (mut jobs, mut bytes, mut chosen, mut rest) = (HashSet::new(), 0, Vec::new(), Vec::new());
    for request in requests {
        match request {
            Request::Write(ending, reply)
                if bytes < MAX_RESULT_BYTES
                    && jobs.insert((ending.lease.batch, ending.lease.job)) =>
            {
                bytes += ending.result.as_ref().map_or(0, String::len);
                chosen.push((ending, reply));
            }
            request => rest.push(request),
        }
    }
    let endings: Vec<_> = chosen.iter().map(|(ending, _)| ending).collect();
    let written = if endings.is_empty() { Ok(Vec::new()) } else { write(feeder, &endings).await };
    for (ending, reply) in chosen {
        let answer = match &written {
            Ok(rows) => rows.iter().find(|it| it.run == ending.lease.run).map(|row| {
                Ok(if row.is_cancelled { Recorded::Cancelled } else { Recorded::AsGiven })
            }),
            Err(error) => Some(Err(error.clone())),
        };
        match (answer, reply) {
            (Some(answer), Some(reply)) => _ = reply.send(answer),
            (Some(Ok(_)), None) => {}
            (_, reply) => rest.push(Request::Write(ending, reply)),
        }
    }
    feeder.warn_of(written);
    rest
}

async fn write(feeder: &Feeder, endings: &[&Ending]) -> Result<Vec<Written>, Error> {
    let cause = |Ending { lease, outcome, .. }: &Ending| {
        Some(group_id(lease.queue.as_str(), outcome.reason()?, &error_shape(outcome.error()?)))
    };
    let complete = |text: fn(&str) -> String| {
        Transition::Complete
            .statement()
            .bind(column(endings, |it| it.lease.batch.0))
            .bind(column(endings, |it| it.lease.job))
            .bind(column(endings, |it| it.lease.epoch))
            .bind(column(endings, |it| it.lease.payload_epoch))
            .bind(column(endings, |it| it.lease.run))
            .bind(column(endings, |it| it.lease.witness.lock().map(|it| it.id)))
            .bind(column(endings, |it| it.outcome.name()))
            .bind(column(endings, |it| it.outcome.error().map(text)))
            .bind(column(endings, |it| it.outcome.reason().map(|reason| reason.name())))
            .bind(column(endings, |it| cause(it)))
            .bind(column(endings, |it| milliseconds(it.wait)))
            .bind(column(endings, |it| it.result.as_deref().map(text)))
            .bind(column(endings, |it| it.lease.progress_json()))
            .bind(ascii_only(&identity::PROCESS))
            .bind(column(endings, |it| it.lease.witness.lock().map(|it| it.payload_epoch)))
            .bind(column(endings, |it| it.waits_for()))
    };
    let written = feeder.database.all_with_text(complete).await?;

    let (mut last_steps, mut with_deaths) = (HashSet::new(), HashSet::new());
    for Ending { lease, outcome, last_steps: own, .. } in endings {
        let awaiting = own.iter().copied().chain(lease.join).chain(lease.last_of_batch);
        last_steps.extend(awaiting.map(|step| (lease.batch, step)));
        if outcome.reason().is_some() {
            feeder.wake_for_dead(&lease.queue);
            with_deaths.extend(Some(lease.batch).filter(|batch| *batch != BatchId::TRACKED));
        }
    }
    // Upkeep does these too, so a failure here holds up no job.
    for batch in with_deaths {
        feeder.warn_of(enforce_limits(&feeder.database, batch).await);
    }
    let has_streak = |run| {
        written
            .iter()
            .find(|it: &&Written| it.run == run && !it.is_cancelled)
            .map(|it| it.has_streak)
    };
    let runs =
        endings.iter().filter_map(|it| Some((&*it.lease, &it.outcome, has_streak(it.lease.run)?)));
    feeder.warn_of(streaks::record(&feeder.database, runs.collect()).await);
    let queues: HashSet<_> = endings.iter().map(|it| &it.lease.queue).collect();
    queues.into_iter().for_each(|queue| feeder.wake(queue));
    feeder.warn_of(end_joins(feeder, &Vec::from_iter(last_steps)).await);
    Ok(written)
}
