//! Brings the schema up to date.

use sqlx::query;

use super::{Statements, Transaction};
use crate::error::Error;

/// In order. A released one never changes, and a new one may only add, so that
/// old and new workers can share a database during a deploy.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
];
/// The key of an advisory lock: "federatn" in ASCII.
const MIGRATION_LOCK: i64 = 0x6665_6465_7261_746e;

/// An administrator may have made the schema for a role that cannot make one.
const START: &str = "
    DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'federation') THEN
            CREATE SCHEMA federation;
        END IF;
    END $$;
    CREATE TABLE federation.migrations (
        version integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    )";

/// Safe when many processes start at once. With nothing to do it needs no right to create.
pub(super) async fn migrate(transaction: Transaction) -> Result<(), Error> {
    if version(&transaction).await? < MIGRATIONS.len() {
        apply(&transaction).await.map_err(|error| {
            error.context(format_args!("cannot bring the schema to version {}", MIGRATIONS.len()))
        })?;
    }
    transaction.commit().await
}

async fn apply(transaction: &Transaction) -> Result<(), Error> {
    transaction.execute(query("SELECT pg_advisory_xact_lock($1)").bind(MIGRATION_LOCK)).await?;
    let done = version(transaction).await?;
    if done == 0 {
        transaction.script(START).await?;
    }
    for (version, migration) in (1i32..).zip(MIGRATIONS).skip(done) {
        transaction.migration(migration).await?;
        let note = query("INSERT INTO federation.migrations (version) VALUES ($1)");
        transaction.execute(note.bind(version)).await?;
    }
    Ok(())
}

async fn version(transaction: &Transaction) -> Result<usize, Error> {
    let exists =
        query("SELECT FROM pg_tables WHERE (schemaname, tablename) = ('federation', 'migrations')");
    if transaction.rows(exists).await?.is_empty() {
        return Ok(0);
    }
    let latest = query("SELECT coalesce(max(version), 0) FROM federation.migrations");
    transaction.one(latest).await.map(|(version,): (i32,)| version.unsigned_abs() as usize)
}
