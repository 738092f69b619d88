//! Renews the leases of a process's runs, all in one statement a second. The same
//! statement stores their progress, and finds the runs that must stop.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use federation_core::QueueName;
use parking_lot::Mutex;
use rust_decimal::Decimal;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{
    error::Error,
    handler::{Interruption, RunReport},
    ledger::state::{BatchId, Transition},
    postgres::{Database, Statements, ascii_only, column, row},
    process::identity,
    runtime,
};

pub(super) const LEASE: Duration = Duration::from_secs(15);
pub(super) const RENEWAL: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_secs(1);

/// One run's claim on a job's row. It is renewed until it is dropped.
#[derive(Debug)]
pub(in crate::ledger) struct Lease {
    pub batch: BatchId,
    pub job: Uuid,
    pub queue: QueueName,
    pub epoch: i64,
    pub payload_epoch: i64,
    pub run: Uuid,
    pub is_first_run: bool,
    /// The job's topmost ancestor, or the job itself.
    pub root: Uuid,
    /// The nearest last step that waits for the job and its descendants.
    pub join: Option<Uuid>,
    /// The last step that waits for the whole batch.
    pub last_of_batch: Option<Uuid>,
    /// Set in a rerun: the first batch of its line.
    pub origin: Option<String>,
    pub began: Instant,
    pub report: Arc<RunReport>,
    pub witness: Mutex<Option<Witness>>,
    /// How much of the run's cost the ledger has.
    pub stored_cost: Mutex<Decimal>,
}

row! {
    /// The newest job that a run has asked for. A restore of the database loses the latest writes
    /// first, so while the ledger has this one, it has the run's others too.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub(in crate::ledger) struct Witness {
        pub payload_epoch: i64,
        pub id: Uuid,
    }
}

impl Lease {
    /// The run's progress as JSON that a database of any encoding can hold.
    pub(super) fn progress_json(&self) -> Option<String> {
        Some(ascii_only(&serde_json::to_string(&self.report.progress()?).ok()?))
    }

    /// Stores what the run has cost outside its steps, if that has grown. Call it before whatever
    /// the cost bought is stored.
    pub(super) async fn store_new_cost(&self, database: &Database) -> Result<(), Error> {
        let has_grown = self.report.cost() > *self.stored_cost.lock();
        if has_grown { self.store_cost(database, false).await } else { Ok(()) }
    }

    pub(super) async fn store_cost(
        &self,
        database: &Database,
        is_wasted: bool,
    ) -> Result<(), Error> {
        let total = self.report.cost();
        let store = sql!("store_cost").bind(self.batch.0).bind(self.job).bind(self.run);
        database
            .execute(store.bind(total.to_string()).bind(self.queue.as_str()).bind(is_wasted))
            .await?;
        *self.stored_cost.lock() = total;
        Ok(())
    }
}

pub(super) struct Leases(Arc<Mutex<Vec<Weak<Lease>>>>);

impl Leases {
    pub(super) fn new(database: Database) -> (Self, AbortOnDropHandle<()>) {
        let leases = Arc::default();
        (Self(Arc::clone(&leases)), runtime::spawn(serve(database, leases)))
    }

    pub(super) fn keep(&self, lease: Lease) -> Arc<Lease> {
        let lease = Arc::new(lease);
        self.0.lock().push(Arc::downgrade(&lease));
        lease
    }
}

async fn serve(database: Database, kept: Arc<Mutex<Vec<Weak<Lease>>>>) {
    loop {
        sleep(TICK).await;
        kept.lock().retain(|lease| lease.strong_count() > 0);
        let leases: Vec<_> = kept.lock().iter().filter_map(Weak::upgrade).collect();
        // A silent connection is given up in time for the next try to keep the leases.
        // An outage shows when a job ends, so it is not reported here.
        let _ = timeout(RENEWAL, async {
            renew(&database, &leases).await?;
            // A long run's cost counts against the budget as it grows.
            for lease in &leases {
                lease.store_new_cost(&database).await?;
            }
            Ok::<_, Error>(())
        })
        .await;
    }
}

row! {
    struct Stopped {
        run: Uuid,
        is_cancelled: bool,
    }
}

async fn renew(database: &Database, leases: &[Arc<Lease>]) -> Result<(), Error> {
    if leases.is_empty() {
        return Ok(());
    }
    let renew = Transition::Renew
        .statement()
        .bind(column(leases, |it| it.batch.0))
        .bind(column(leases, |it| it.job))
        .bind(column(leases, |it| it.epoch))
        .bind(column(leases, |it| it.run))
        .bind(column(leases, |it| it.progress_json()))
        .bind(LEASE.as_secs_f64())
        .bind(RENEWAL.as_secs_f64())
        .bind(ascii_only(&identity::PROCESS));
    for Stopped { run, is_cancelled } in database.all(renew).await? {
        let cause = if is_cancelled { Interruption::Cancelled } else { Interruption::LeaseLost };
        leases.iter().filter(|it| it.run == run).for_each(|it| it.report.interrupt(cause));
    }
    Ok(())
}
