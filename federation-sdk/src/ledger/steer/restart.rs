//! Runs jobs again, with or without a new payload: a replay, an edit or an update.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use federation_core::{
    Domain, Envelope, QueueName, Reason,
    internal::{TRACKED_BATCH, uuid_of},
};
use uuid::Uuid;

use crate::{
    amqp::{Browser, DeliveryState},
    config::Config,
    error::{Error, Refusal},
    ledger::{
        JobStore, Restarted, Ticket,
        read::standings,
        run::Feeder,
        settings::Settings,
        state::{BatchId, Transition},
        submit::milliseconds,
    },
    postgres::{Database, Statements, ascii_only, column, named, row},
    process::identity,
    publish::PublishConnection,
};

const NO_ROW: &str = "the ledger has no row for it: submit or enqueue its payload as a new job";

/// A request to run one job again.
pub(in crate::ledger) struct Restart<'a> {
    pub batch: BatchId,
    pub job: Uuid,
    pub body: Option<&'a [u8]>,
    pub queue: Option<&'a str>,
    /// That of the copy in a DLQ, if the request is a replay.
    pub epoch: Option<i64>,
    pub delay: Duration,
}

impl Restart<'_> {
    pub(in crate::ledger) fn of(batch: BatchId, job: Uuid) -> Self {
        Self { batch, job, body: None, queue: None, epoch: None, delay: Duration::ZERO }
    }
}

named! {
    pub(in crate::ledger) enum RestartAnswer {
        Restarted = "restarted",
        Done = "done",
        Cancelled = "cancelled",
        BatchCancelled = "batch_cancelled",
        Pending = "pending",
        Superseded = "superseded",
        KeyTaken = "key_taken",
    }
}

row! {
    pub(in crate::ledger) struct Answered {
        pub batch_id: BatchId,
        pub id: Uuid,
        pub answer: RestartAnswer,
        pub is_edit: bool,
        pub queue: String,
    }
}

/// Has an answer for each job that has a row.
pub(in crate::ledger) async fn restart(
    database: &impl Statements,
    jobs: &[Restart<'_>],
    actor: &str,
) -> Result<Vec<Answered>, Error> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let restart = Transition::Restart
        .statement()
        .bind(column(jobs, |it| it.batch.0))
        .bind(column(jobs, |it| it.job))
        .bind(column(jobs, |it| it.body))
        .bind(column(jobs, |it| it.queue))
        .bind(column(jobs, |it| it.epoch))
        .bind(ascii_only(actor))
        .bind(column(jobs, |it| milliseconds(it.delay)));
    database.all(restart).await
}

row! {
    struct Ledger {
        id: Uuid,
        is_batch_forgotten: bool,
    }
}

/// Restarts the job that a copy from a DLQ or a file stands for.
pub(in crate::ledger) async fn restart_one(
    config: &Config,
    feeder: &Feeder,
    Ticket { batch, envelope, state }: Ticket<'_>,
    queue: &QueueName,
    delay: Duration,
) -> Result<Restarted, Error> {
    let database = &feeder.database;
    let ledger: Ledger = match database.one(sql!("ledger").bind(batch)).await {
        // No batch here can have a name that the database's encoding cannot hold.
        Err(error) if error.refusal() == Some(Refusal::Permanent) => return Ok(Restarted::Plain),
        ledger => ledger?,
    };
    let is_orphan = state.failure.as_ref().is_some_and(|it| it.reason == Some(Reason::Orphaned));
    if state.stamp.is_some_and(|stamp| stamp.ledger != ledger.id) {
        return Ok(Restarted::Refused("it is another ledger's: check FEDERATION_DATABASE_URL"));
    }
    feeder.publishing.expect_queue(queue).await?;
    let found = database.optional::<Settings>(sql!("batch_settings").bind(batch)).await?;
    let request = found.map(|batch| Restart {
        body: Some(envelope.as_json().as_bytes()),
        queue: Some(queue.as_str()),
        // An orphan may have a payload that was replaced, so it must prove that it is current.
        epoch: state.epoch.or(is_orphan.then_some(Ticket::PLAIN_EPOCH)),
        delay,
        ..Restart::of(batch.id, uuid_of(envelope.id()))
    });
    let answered = restart(database, request.as_slice(), identity::actor(config)).await?.pop();
    let is_edit = state.epoch.is_none() && answered.as_ref().is_some_and(|it| it.is_edit);
    Ok(match answered.map(|it| it.answer) {
        Some(RestartAnswer::Restarted) => {
            feeder.wake(queue);
            Restarted::Yes
        }
        Some(RestartAnswer::KeyTaken) => Restarted::Refused("a later job has taken its key"),
        Some(RestartAnswer::BatchCancelled) => {
            Restarted::Refused("its batch is cancelled, so it would not run")
        }
        Some(_) if is_orphan => Restarted::Refused(
            "it is not the job that the ledger has: export it, and use `fedctl publish --envelopes`",
        ),
        Some(RestartAnswer::Done | RestartAnswer::Cancelled) if is_edit => Restarted::Refused(
            "it is done or cancelled, so it takes no other payload: submit that as a new job",
        ),
        Some(RestartAnswer::Done) => Restarted::Needless("it is done"),
        Some(RestartAnswer::Cancelled) => Restarted::Needless("it is cancelled"),
        Some(RestartAnswer::Pending) => Restarted::Needless("it is pending already"),
        Some(RestartAnswer::Superseded) => Restarted::Needless("it has been sent again since"),
        None if ledger.is_batch_forgotten => {
            Restarted::Refused("its batch was forgotten: submit its payload as a new job")
        }
        None if state.stamp.is_some() || batch == TRACKED_BATCH => Restarted::Refused(NO_ROW),
        None => Restarted::Plain,
    })
}

/// Takes the copies of a batch's jobs that are dead no longer out of the DLQs of `queues`.
pub(in crate::ledger) async fn remove_old_copies(
    config: &Config,
    batch: &str,
    queues: &BTreeSet<String>,
) -> Result<(), Error> {
    let database = Database::required(config)?;
    let queues = queues.iter().flat_map(|queue| queue.parse::<QueueName>());
    for domain in queues.map(|queue| queue.domain()).collect::<BTreeSet<Domain>>() {
        let (mut pass, mut removed) = (Browser::open(config, &domain).await?, 0);
        while let chunk @ [_, ..] = &pass.next_chunk().await?[..] {
            let copies = chunk.iter().filter_map(|copy| {
                let job =
                    Envelope::decode(copy.body()).ok().filter(|it| it.batch() == Some(batch))?;
                Some((copy, job.id(), copy.state().epoch?))
            });
            let copies: Vec<_> = copies.collect();
            let ids = column(&copies, |(_, id, _)| (batch, *id));
            for ((copy, _, epoch), row) in
                copies.iter().zip(standings::read(&database, &ids).await?)
            {
                if row.epoch > Some(*epoch) && copy.failure().reason != Some(Reason::Orphaned) {
                    copy.ack().await?;
                    removed += 1;
                }
            }
        }
        pass.finish(removed).await?;
    }
    Ok(())
}

/// Gives envelopes that name a batch back to the ledger, for `fedctl publish --envelopes`.
pub struct Republisher(Option<Arc<dyn JobStore>>);

impl Republisher {
    /// It connects on first use.
    pub fn new(config: &Config) -> Result<Self, Error> {
        crate::ledger::open(config, &PublishConnection::new(config).into()).map(Self)
    }

    /// Restarts the envelope's job with its payload, if the ledger has that job.
    pub async fn offer(
        &self,
        envelope: &Envelope,
        queue: &QueueName,
        delay: Duration,
    ) -> Result<Restarted, Error> {
        Ok(match (Ticket::of(envelope, &DeliveryState::default()), &self.0) {
            (Some(ticket), Some(store)) => store.restart(ticket, queue, delay).await?,
            // Another producer may name a batch that no ledger has, but not this one.
            (Some(Ticket { batch: TRACKED_BATCH, .. }), None) => {
                Restarted::Refused("it is tracked, so set FEDERATION_DATABASE_URL")
            }
            _ => Restarted::Plain,
        })
    }

    /// Sends the first tickets. The queues' workers send the rest.
    pub async fn close(self) {
        if let Some(store) = self.0 {
            store.flush().await;
        }
    }
}
