//! Stores what a run has cost, and pauses its batch at the budget.

use federation_core::internal::uuid_of;
use sqlx::query;

use super::Lease;
use crate::{
    error::Error,
    postgres::{Database, Statements},
};

/// The batch is locked first, as `forget` does, so that the two cannot deadlock.
const STORE: &str = "
    WITH b AS (
        SELECT id FROM federation.batches WHERE id = $1 FOR KEY SHARE
    ), stored AS (
        INSERT INTO federation.job_costs AS known (batch, id, run, amount, increase)
        SELECT id, $2, $3, $4::numeric, $4::numeric FROM b
        ON CONFLICT (batch, id, run) DO UPDATE
        SET amount = excluded.amount, increase = excluded.amount - known.amount
        WHERE excluded.amount > known.amount
        RETURNING increase
    )
    UPDATE federation.batches
    SET cost = cost + increase, paused = coalesce(paused, CASE WHEN cost + increase >= budget THEN 'budget' END)
    FROM stored WHERE id = $1 AND id <> 0";

/// `total` is the run's whole cost so far, so storing it again adds nothing.
pub(super) async fn store(database: &Database, lease: &Lease, total: f64) -> Result<(), Error> {
    let store = query(STORE).bind(lease.place.batch.0).bind(uuid_of(lease.job));
    database.execute(store.bind(lease.run).bind(total)).await
}
