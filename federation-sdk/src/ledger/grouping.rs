//! Lets the slots of a worker or a group share a statement. While one statement runs, the
//! requests that arrive form the next. A request that finds none running is sent at once.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{
    error::{Error, Refusal},
    postgres::{Database, Query, Row, Statements},
    runtime,
};

const MAX_REQUESTS: usize = 128;

/// What a statement does with a row that another session has locked.
#[derive(Clone, Copy)]
pub(super) enum LockedRow {
    /// For a group, so that one row delays no other and two groups cannot deadlock.
    Skip,
    Await,
}

/// A change to one job's row.
pub(super) trait Request: Send + Sync + 'static {
    type Answer: Row + 'static;

    fn job(&self) -> Uuid;

    fn job_of(answer: &Self::Answer) -> Uuid;

    /// Has one answer for each row that it locks. Text from outside goes through `text`.
    fn statement(requests: &[&Self], locked: LockedRow, text: fn(&str) -> String) -> Query;
}

/// One member of each request, as an array for `unnest`.
pub(super) fn column<'a, R, T>(requests: &[&'a R], member: impl Fn(&'a R) -> T) -> Vec<T> {
    requests.iter().copied().map(member).collect()
}

/// A reply that is dropped tells the request to run alone.
type Waiting<R> = (Arc<R>, oneshot::Sender<Result<<R as Request>::Answer, Error>>);

pub(super) struct Grouper<R: Request> {
    database: Database,
    waiting: mpsc::UnboundedSender<Waiting<R>>,
    _serving: AbortOnDropHandle<()>,
}

impl<R: Request> Grouper<R> {
    pub(super) fn new(database: Database) -> Self {
        let (waiting, requests) = mpsc::unbounded_channel();
        Self { _serving: runtime::spawn(serve(database.clone(), requests)), database, waiting }
    }

    /// `None` if the job has no row. The wait ends by the deadlines of the statements before it.
    pub(super) async fn run(&self, request: R) -> Result<Option<R::Answer>, Error> {
        let (request, (reply, answer)) = (Arc::new(request), oneshot::channel());
        // The receiver lives as long as `self`.
        let _ = self.waiting.send((request.clone(), reply));
        match answer.await {
            Ok(answer) => answer.map(Some),
            Err(_) => self.run_alone(&request).await,
        }
    }

    /// As [`run`](Self::run), in a statement of its own.
    pub(super) async fn run_alone(&self, request: &R) -> Result<Option<R::Answer>, Error> {
        let statement = |text| R::statement(&[request], LockedRow::Await, text);
        Ok(self.database.all_with_text(statement).await?.pop())
    }
}

async fn serve<R: Request>(database: Database, mut requests: mpsc::UnboundedReceiver<Waiting<R>>) {
    let mut arrived = Vec::new();
    while requests.recv_many(&mut arrived, MAX_REQUESTS).await > 0 {
        // A statement can change a row only once, so a job's second request runs alone.
        let mut group = HashMap::new();
        for waiting in arrived.drain(..).filter(|(_, reply)| !reply.is_closed()) {
            group.entry(waiting.0.job()).or_insert(waiting);
        }
        let members: Vec<&R> = group.values().map(|(request, _)| &**request).collect();
        let statement = R::statement(&members, LockedRow::Skip, str::to_owned);
        match database.all::<R::Answer>(statement).await {
            Ok(answers) => {
                for answer in answers {
                    if let Some((_, reply)) = group.remove(&R::job_of(&answer)) {
                        let _ = reply.send(Ok(answer));
                    }
                }
            }
            // One request's text may be the cause, so each tries alone.
            Err(error) if error.refusal() == Some(Refusal::Permanent) => {}
            Err(error) => {
                group.into_values().for_each(|(_, reply)| _ = reply.send(Err(error.clone())));
            }
        }
    }
}
