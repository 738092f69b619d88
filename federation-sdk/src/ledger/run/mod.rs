//! What a worker does with the ledger. A process has one task each that feeds, claims, renews
//! and completes for all its slots, so that many jobs share one statement.
//!
//! # A worker's tasks
//!
//! A process has one of each, outside its slots, so that many jobs share one statement.
//!
//! | Task | Does |
//! |---|---|
//! | feeder | Marks the next ready jobs as queued, and then publishes their tickets. Batches and partitions take turns. Urgent jobs have a window of their own. Behind an urgent backlog it is refilled only while normal jobs have a third of the runs, or none waits. |
//! | claimer | Claims the tickets that arrived while its last statement ran. |
//! | leases | Renews each lease of 15 s every 5 s, stores progress and cost, and passes on cancels. |
//! | completer | Writes outcomes. A quick success waits there for up to 20 ms, while its slot goes on. Any other outcome, and any run that took a second or had a cost, is written before its slot takes another job. |
//!
//! Every worker also does the upkeep of its own queues, and so does `fedctl relay`.
//!
//! | When | Who | What |
//! |---|---|---|
//! | Each second, and at growing intervals after a notification | every process | Releases the jobs whose time has come, fires schedules, and wakes the feeder. |
//! | Every 2 s | one process for each queue | Ends runs whose lease lapsed 15 s ago, once Postgres has been up for that long. Decides up to 500 joins, passes cancels down, and prunes. |
//! | All the time | one process for each queue | Listens for notifications, on one more connection. None does behind a pooler. |
//!
//! Pruning deletes tracked jobs that are done, cancelled or sent, after the retention. It keeps one
//! while its key holds, or its parent or a join still needs it. It keeps a cancelled one for at
//! least 7 days, which is how long its ticket can wait in a queue.
//!
//! # Turns
//!
//! A *lane* is a batch's jobs of one queue and one priority. A queue has a *window* of tickets for
//! each priority: the largest of 8, twice the fleet's slots, and a fifth of what it was sent in the
//! last second. The feeder fills it once a quarter is free, in one statement.
//!
//! A lane's *n*th ready job is due at the lane's lag plus *n* over its weight, and the earliest are
//! sent. The queue's row keeps each lag, measured from the last job that was sent. A new lane's
//! first job is due at once, and no lane saves up turns.
//!
//! Within a lane, the feeder steps through an index from the partition that it served last, and
//! takes one job of each in turn. So a turn costs the same with any number of partitions. Under a
//! cap it also steps over each partition that is blocked.
//!
//! Caps count tickets and runs, so a job that must wait never reaches a slot. If two feeds overlap,
//! only the first sends anything.
//!
//! # Failing stages
//!
//! Each stage of a batch has a *streak*: the runs that have failed since its last success. A job
//! that its handler rejects counts as a hundredth, since the fault is then the job's own. A stage
//! whose streak reaches its *patience*, at first 10, is failing. The feeder then sends its retries,
//! but only one new job at a time, at gaps that grow from 1 s to 30 s. If a success ends such a
//! streak, the stage's jobs may simply need a second attempt, so its patience grows fourfold, up to
//! 640.

mod cache;
mod claim;
mod completer;
mod feeder;
mod leases;
mod listen;
mod outbound;
mod relay;
mod rescue;
mod run_store;
mod steps;
mod streaks;
mod upkeep;

use std::{convert::Infallible, sync::Arc, time::Duration};

use federation_core::{JobId, QueueName, internal::uuid_of};
use futures_util::{FutureExt, future::BoxFuture};
use secrecy::SecretString;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub use self::relay::{Relaying, relay};
use self::{
    claim::Claimer, completer::Completer, leases::Leases, rescue::Sightings, run_store::Run,
    upkeep::Upkeep,
};
pub(super) use self::{
    feeder::{Feeder, end_joins},
    leases::Lease,
};
use super::{Claim, JobStore, Restarted, RunStore, Ticket, WorkedQueue, steer};
use crate::{
    config::Config,
    error::Error,
    handler::Reply,
    postgres::{Database, Statements},
    publish::PublishConnection,
    runtime,
};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// What the store's tasks and its runs share.
struct Shared {
    config: Config,
    database: Database,
    feeder: Arc<Feeder>,
    claimer: Claimer,
    leases: Leases,
    completer: Completer,
    sightings: Arc<Sightings>,
    /// Allows one plain job at a time to tidy up in the background.
    tidying: Arc<Semaphore>,
    /// Deletes the steps of the plain jobs that are done.
    forgetting: TaskTracker,
    cache: Arc<cache::Cache>,
}

pub(super) struct PostgresStore {
    shared: Arc<Shared>,
    _tasks: [AbortOnDropHandle<()>; 4],
}

impl PostgresStore {
    pub(super) fn new(
        config: &Config,
        url: &SecretString,
        publishing: Arc<PublishConnection>,
    ) -> Result<Self, Error> {
        let database = Database::shared(url)?;
        let feeder = Arc::new(Feeder::new(database.clone(), publishing));
        let (claimer, claiming) = Claimer::new(database.clone());
        let (leases, renewing) = Leases::new(database.clone());
        let (completer, completing) = Completer::new(feeder.clone());
        let feeding = feeder.clone();
        let _tasks =
            [runtime::spawn(async move { feeding.serve().await }), claiming, renewing, completing];
        let (config, sightings, tidying) =
            (config.clone(), <_>::default(), Semaphore::new(1).into());
        let shared = Shared {
            config,
            database,
            feeder,
            claimer,
            leases,
            completer,
            sightings,
            tidying,
            forgetting: <_>::default(),
            cache: <_>::default(),
        };
        Ok(Self { shared: shared.into(), _tasks })
    }
}

impl JobStore for PostgresStore {
    fn claim<'a>(&'a self, ticket: Ticket<'a>, queue: &'a QueueName) -> Reply<'a, Claim> {
        claim::claim(&self.shared, ticket, queue).boxed()
    }

    fn keep_ticket<'a>(&'a self, ticket: Ticket<'a>) -> BoxFuture<'a, Infallible> {
        Box::pin(async move {
            loop {
                sleep(self.shared.config.rescue_interval / 4).await;
                let keep = sql!("keep_ticket").bind(ticket.batch);
                let keep = keep.bind(uuid_of(ticket.envelope.id())).bind(ticket.state.epoch);
                // The claim that follows reports an outage.
                let _ = self.shared.database.execute(keep).await;
            }
        })
    }

    fn plain_run(&self, job: JobId, queue: &QueueName) -> Arc<dyn RunStore> {
        Arc::new(Run::plain(self.shared.clone(), job, queue))
    }

    fn start_upkeep(&self, queues: Vec<WorkedQueue>) -> AbortOnDropHandle<()> {
        let Shared { config, feeder, sightings, .. } = &*self.shared;
        let upkeep = Upkeep::new(config, feeder.clone(), sightings.clone(), queues);
        runtime::spawn(async move { upkeep.run().await })
    }

    fn restart<'a>(
        &'a self,
        ticket: Ticket<'a>,
        queue: &'a QueueName,
        delay: Duration,
    ) -> Reply<'a, Restarted> {
        steer::restart_one(&self.shared.config, &self.shared.feeder, ticket, queue, delay).boxed()
    }

    fn forget_plain<'a>(&'a self, jobs: &'a [JobId]) -> Reply<'a, ()> {
        let ids: Vec<_> = jobs.iter().map(|id| uuid_of(*id)).collect();
        self.shared.database.execute(sql!("steps/forget_plain").bind(ids)).boxed()
    }

    fn flush(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            // Upkeep does what is left: it ends the leases, and sends the tickets.
            let _ = timeout(FLUSH_TIMEOUT, self.shared.completer.flush()).await;
            let _ = timeout(FLUSH_TIMEOUT / 2, self.shared.feeder.pass()).await;
            self.shared.forgetting.close();
            let _ = timeout(FLUSH_TIMEOUT / 2, self.shared.forgetting.wait()).await;
        })
    }
}
