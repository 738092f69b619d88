//! Renews the leases of a worker's runs, all in one statement a second. The same
//! statement stores their progress, and finds the runs that must stop.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use federation_core::internal::uuid_of;
use parking_lot::Mutex;
use sqlx::query;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{Lease, Renewal, costs};
use crate::{
    error::Error,
    handler::Interruption,
    postgres::{Database, Statements, ascii_only},
    runtime,
};

pub(super) const LEASE: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_secs(1);

/// A crash of Postgres can lose a claim, so a run also takes a lease that nobody holds.
/// A row that is locked is left for the next second, so that it delays no other.
const RENEW: &str = "
    WITH mine AS (
        SELECT *, set_config('synchronous_commit', 'off', true)
        FROM unnest($1::bigint[], $2::uuid[], $3::int[], $4::uuid[], $5::text[]) AS t (batch, id, epoch, run, progress)
    ), due AS (
        SELECT mine.* FROM mine, LATERAL (
            SELECT FROM federation.jobs j
            WHERE (j.batch, j.id) = (mine.batch, mine.id) AND state IN ('queued', 'unclaimed') AND CASE
                WHEN j.run = mine.run THEN lease_until < now() + make_interval(secs => $6 - $7)
                    OR lease_until IS NOT NULL AND mine.progress <> coalesce(j.progress::text, '')
                ELSE j.epoch = mine.epoch AND NOT coalesce(lease_until > now(), false)
            END
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS locked
    ), renewed AS (
        UPDATE federation.jobs j
        SET state = 'queued', finished_at = NULL, lease_until = now() + make_interval(secs => $6),
            run = due.run, progress = due.progress::json
        FROM due WHERE (j.batch, j.id) = (due.batch, due.id)
    )
    SELECT mine.run, is_cancelled FROM mine, LATERAL (
        SELECT j.cancelled_at IS NOT NULL OR b.cancelled_at IS NOT NULL AS is_cancelled,
               j.run IS DISTINCT FROM mine.run AND (
                   j.epoch <> mine.epoch OR state IN ('done', 'dead') OR coalesce(lease_until > now(), false)
               ) AS is_lost
        FROM federation.jobs j, federation.batches b
        WHERE (j.batch, j.id, b.id) = (mine.batch, mine.id, mine.batch) LIMIT 1
    ) AS found WHERE is_cancelled OR is_lost";

pub(super) struct Leases {
    held: Arc<Mutex<Vec<Weak<Lease>>>>,
    _renewing: AbortOnDropHandle<()>,
}

impl Leases {
    pub(super) fn new(database: Database) -> Self {
        let held = Arc::default();
        Self { _renewing: runtime::spawn(keep(database, Arc::clone(&held))), held }
    }

    pub(super) fn renew(&self, lease: &Lease) -> Renewal {
        let lease = Arc::new(lease.clone());
        self.held.lock().push(Arc::downgrade(&lease));
        Renewal { _lease: lease }
    }
}

async fn keep(database: Database, held: Arc<Mutex<Vec<Weak<Lease>>>>) {
    let mut stored_costs = HashMap::new();
    loop {
        sleep(TICK).await;
        held.lock().retain(|lease| lease.strong_count() > 0);
        let leases: Vec<_> = held.lock().iter().filter_map(Weak::upgrade).collect();
        stored_costs.retain(|run, _| leases.iter().any(|lease| lease.run == *run));
        // A silent connection is given up in time for the next try to keep the leases.
        // An outage shows when a job ends, so it is not reported here.
        let _ = timeout(RENEWAL, async {
            renew(&database, &leases).await?;
            store_costs(&database, &leases, &mut stored_costs).await
        })
        .await;
    }
}

/// A run's progress as JSON that a database of any encoding can hold.
pub(super) fn progress_json(lease: &Lease) -> Option<String> {
    Some(ascii_only(&serde_json::to_string(&lease.report.progress()?).ok()?))
}

async fn renew(database: &Database, leases: &[Arc<Lease>]) -> Result<(), Error> {
    if leases.is_empty() {
        return Ok(());
    }
    let renew = query(RENEW)
        .bind(leases.iter().map(|it| it.place.batch.0).collect::<Vec<_>>())
        .bind(leases.iter().map(|it| uuid_of(it.job)).collect::<Vec<_>>())
        .bind(leases.iter().map(|it| it.epoch).collect::<Vec<_>>())
        .bind(leases.iter().map(|it| it.run).collect::<Vec<_>>())
        .bind(leases.iter().map(|it| progress_json(it)).collect::<Vec<_>>())
        .bind(LEASE.as_secs_f64())
        .bind(RENEWAL.as_secs_f64());
    for (run, is_cancelled) in database.all::<(Uuid, bool)>(renew).await? {
        let cause = if is_cancelled { Interruption::Cancelled } else { Interruption::LeaseLost };
        leases.iter().filter(|it| it.run == run).for_each(|it| it.report.interrupt(cause));
    }
    Ok(())
}

/// A long run's cost counts against the budget as it grows, and outlasts a crash.
async fn store_costs(
    database: &Database,
    leases: &[Arc<Lease>],
    stored: &mut HashMap<Uuid, f64>,
) -> Result<(), Error> {
    for lease in leases {
        let cost = lease.report.cost();
        if cost > stored.get(&lease.run).copied().unwrap_or_default() {
            costs::store(database, lease, cost).await?;
            stored.insert(lease.run, cost);
        }
    }
    Ok(())
}
