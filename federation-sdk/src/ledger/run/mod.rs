//! What a worker does with the ledger. A process has one task each that feeds, claims, renews
//! and completes for all its slots, so that many jobs share one statement.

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
