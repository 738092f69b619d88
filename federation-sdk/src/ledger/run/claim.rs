//! Decides whether a ticket may run. Only the one that the ledger sent last can claim a row.
//!
//! The slots of a process share a statement: while one runs, the tickets that arrive form the next.

use std::{collections::HashMap, sync::Arc, time::Duration};

use federation_core::{
    QueueName,
    internal::{TRACKED_BATCH, uuid_of},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{Lease, Shared, leases::LEASE, outbound::stamp, run_store::Run};
use crate::{
    error::{Error, Refusal},
    ledger::{
        Claim, Ticket,
        state::{BatchId, State, Transition},
    },
    postgres::{Database, Statements, ascii_only, column, named, row},
    process::identity,
    runtime,
};

const MAX_TICKETS: usize = 128;
/// How long a ticket waits while another run has its job. That run's worker may have died.
const RUNNING_WAIT: Duration = Duration::from_secs(5);

const NO_ROW: &str = "the ledger has no row for this job: its database was restored to an earlier \
                      point, or the job was pruned. Submit or enqueue its payload again";
const BYPASSED: &str = "this copy of a ledger's job was published without the ledger: use \
                        `fedctl replay-dlq` or `fedctl publish --envelopes`, with FEDERATION_DATABASE_URL";

struct Request {
    batch: String,
    job: Uuid,
    epoch: i64,
    ledger: Option<Uuid>,
    run: Uuid,
}

named! {
    enum Answer {
        Granted = "granted",
        /// Another ledger sent the ticket.
        Foreign = "foreign",
        /// The row is missing, locked, dead or handed off.
        Unknown = "unknown",
        Stale = "stale",
        Busy = "busy",
        /// The row's last run has lost its lease, and its ticket has come back.
        Lapsed = "lapsed",
        /// The job is cancelled, or must wait.
        Stopped = "stopped",
    }
}

row! {
    /// The fields that may be null are set whenever there is a row.
    struct Answered {
        run: Uuid,
        answer: Answer,
        batch_id: Option<BatchId>,
        queue: Option<QueueName>,
        attempt: Option<u32>,
        payload_epoch: Option<i64>,
        is_first_run: bool,
        root: Option<Uuid>,
        join_id: Option<Uuid>,
        last_step: Option<Uuid>,
        origin: Option<String>,
    }
}

type Waiting = (Request, oneshot::Sender<Result<Answered, Error>>);

pub(super) struct Claimer(mpsc::UnboundedSender<Waiting>);

impl Claimer {
    pub(super) fn new(database: Database) -> (Self, AbortOnDropHandle<()>) {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let serving = async move {
            let mut waiting: Vec<Waiting> = Vec::new();
            while receiver.recv_many(&mut waiting, MAX_TICKETS).await > 0 {
                waiting.retain(|(_, reply)| !reply.is_closed());
                answer_all(&database, std::mem::take(&mut waiting)).await;
            }
        };
        (Self(sender), runtime::spawn(serving))
    }

    async fn ask(&self, request: Request) -> Result<Answered, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((request, reply));
        answer.await.unwrap_or_else(|_| Err(Error::unavailable("the worker has stopped")))
    }
}

async fn answer_all(database: &Database, waiting: Vec<Waiting>) {
    let claim = Transition::Claim
        .statement()
        .bind(column(&waiting, |(it, _)| it.batch.as_str()))
        .bind(column(&waiting, |(it, _)| it.job))
        .bind(column(&waiting, |(it, _)| it.epoch))
        .bind(column(&waiting, |(it, _)| it.ledger))
        .bind(column(&waiting, |(it, _)| it.run))
        .bind(ascii_only(&identity::PROCESS))
        .bind(LEASE.as_secs_f64());
    match database.all::<Answered>(claim).await {
        Ok(answers) => {
            let mut replies: HashMap<_, _> =
                waiting.into_iter().map(|(it, reply)| (it.run, reply)).collect();
            for answer in answers {
                if let Some(reply) = replies.remove(&answer.run) {
                    let _ = reply.send(Ok(answer));
                }
            }
        }
        // One batch's name may not fit the database's encoding, so each ticket tries alone.
        Err(error) if error.refusal() == Some(Refusal::Permanent) && waiting.len() > 1 => {
            for alone in waiting {
                Box::pin(answer_all(database, vec![alone])).await;
            }
        }
        Err(error) => waiting.into_iter().for_each(|(_, reply)| _ = reply.send(Err(error.clone()))),
    }
}

pub(super) async fn claim(
    shared: &Arc<Shared>,
    ticket: Ticket<'_>,
    queue: &QueueName,
) -> Result<Claim, Error> {
    match claim_row(shared, ticket, queue).await {
        // No batch here can have a name that the database's encoding cannot hold.
        Err(error) if error.refusal() == Some(Refusal::Permanent) => {
            Ok(if ticket.needs_ledger() { Claim::Foreign } else { Claim::Plain })
        }
        // An application's open transaction has cancelled the job. That is no outage.
        Err(error) if error.refusal() == Some(Refusal::Locked) => Ok(Claim::Busy(Duration::ZERO)),
        claim => claim,
    }
}

async fn claim_row(
    shared: &Arc<Shared>,
    ticket: Ticket<'_>,
    queue: &QueueName,
) -> Result<Claim, Error> {
    let (database, state, job) = (&shared.database, ticket.state, ticket.envelope.id());
    let body = ticket.envelope.as_json().as_bytes();
    if state.stamp.is_some_and(|it| it != stamp(it.ledger, it.sent_at, body)) {
        return Ok(Claim::Orphaned(BYPASSED));
    } else if state.stamp.is_none() && state.epoch.is_none() {
        return identify(database, ticket).await;
    }
    let (epoch, run) = (state.epoch.unwrap_or(Ticket::PLAIN_EPOCH), Uuid::now_v7());
    let ledger = state.stamp.map(|stamp| stamp.ledger);
    let request = Request { batch: ticket.batch.to_owned(), job: uuid_of(job), epoch, ledger, run };
    let found = shared.claimer.ask(request).await?;
    if found.answer == Answer::Foreign {
        return Ok(Claim::Foreign);
    }
    shared.sightings.note(queue, state);
    let (Some(batch), Some(queue)) = (found.batch_id, found.queue) else {
        // A probe has no epoch, and has done its work by being seen.
        return if state.epoch.is_none() {
            Ok(Claim::Void)
        } else {
            identify(database, ticket).await
        };
    };
    match found.answer {
        Answer::Granted => {
            let lease = Lease {
                batch,
                job: uuid_of(job),
                queue,
                epoch,
                payload_epoch: found.payload_epoch.unwrap_or_default(),
                run,
                is_first_run: found.is_first_run,
                root: found.root.unwrap_or(uuid_of(job)),
                join: found.join_id,
                last_of_batch: found.last_step,
                origin: found.origin.clone(),
                began: Instant::now(),
                report: <_>::default(),
                witness: <_>::default(),
                stored_cost: <_>::default(),
            };
            let run = Run::claimed(shared.clone(), shared.leases.keep(lease), state.crashes > 0);
            return Ok(Claim::Granted(Arc::new(run), found.attempt.unwrap_or(1)));
        }
        Answer::Busy => return Ok(Claim::Busy(RUNNING_WAIT)),
        Answer::Unknown => return identify(database, ticket).await,
        Answer::Stale | Answer::Foreign => return Ok(Claim::Void),
        Answer::Lapsed => {
            let end = Transition::EndLapsed.statement().bind(queue.as_str()).bind(0.0f64);
            database.execute(end.bind(uuid_of(job))).await?;
        }
        Answer::Stopped => {
            let take_back = Transition::TakeBack.statement().bind(batch.0).bind(uuid_of(job));
            database.execute(take_back.bind(epoch)).await?;
        }
    }
    shared.feeder.wake(&queue);
    Ok(Claim::Void)
}

row! {
    struct Known {
        state: Option<State>,
        epoch: Option<i64>,
        is_same_body: bool,
        is_forgotten: bool,
    }
}

/// Deals with a message that could claim no row. One with no epoch was not sent by a ledger.
async fn identify(database: &Database, ticket: Ticket<'_>) -> Result<Claim, Error> {
    let Ticket { batch, envelope, state: sent } = ticket;
    let identify = sql!("identify").bind(batch).bind(uuid_of(envelope.id()));
    let identify = identify.bind(envelope.as_json().as_bytes());
    let row: Known = database.one(identify.bind(sent.stamp.map(|it| it.sent_at))).await?;
    let is_current = sent.epoch == row.epoch;
    Ok(match (row.state, sent.epoch) {
        (Some(State::Sent), _) if sent.stamp.is_none() => Claim::Plain,
        (Some(State::Queued | State::Running), Some(_)) if is_current => {
            Claim::Busy(Duration::ZERO)
        }
        // Somebody has moved the job's copy out of its DLQ, so it goes back there.
        (Some(State::Dead), _) if is_current => Claim::Orphaned(BYPASSED),
        (Some(state), None) if state == State::Dead || !row.is_same_body => {
            Claim::Orphaned(BYPASSED)
        }
        (Some(_), _) => Claim::Void,
        (None, Some(_)) if row.is_forgotten => Claim::Void,
        (None, None) if !row.is_forgotten && batch != TRACKED_BATCH => Claim::Plain,
        (None, _) => Claim::Orphaned(NO_ROW),
    })
}
