//! Brings the schema up to date.

use sqlx::query;

use super::{Statements, Transaction};
use crate::error::{Error, ErrorKind};

/// In order. A released one never changes.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    concat!(
        include_str!("migrations/6/tables.sql"),
        include_str!("migrations/6/rows.sql"),
        include_str!("migrations/6/cancel.sql"),
        include_str!("migrations/6/joins.sql"),
        include_str!("migrations/6/enqueue.sql"),
        include_str!("migrations/6/views.sql"),
        include_str!("migrations/6/shortcuts.sql"),
        include_str!("migrations/6/runnable.sql"),
        include_str!("migrations/6/steps.sql"),
        include_str!("migrations/6/limits.sql"),
        include_str!("migrations/6/reruns.sql"),
    ),
];
/// Before this version, only a lease shows that a worker is there.
const FIRST_WITH_REPORTS: usize = 3;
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
    let (found, known) = (version(&transaction).await?, MIGRATIONS.len());
    if found > known {
        let text = format!(
            "the schema is at version {found}, and this program knows only {known}: upgrade it"
        );
        return Err(Error::new(ErrorKind::Database, text));
    } else if found < known {
        apply(&transaction).await.map_err(|error| {
            error.context(format_args!("cannot bring the schema to version {known}"))
        })?;
    }
    transaction.commit().await
}

async fn apply(transaction: &Transaction) -> Result<(), Error> {
    transaction.execute(query("SELECT pg_advisory_xact_lock($1)").bind(MIGRATION_LOCK)).await?;
    let done = version(transaction).await?;
    if done == 0 {
        transaction.script(START).await?;
    } else if done < MIGRATIONS.len() {
        expect_no_workers(transaction, done).await?;
    }
    for (version, migration) in (1i32..).zip(MIGRATIONS).skip(done) {
        transaction.migration(migration).await?;
        let note = query("INSERT INTO federation.migrations (version) VALUES ($1)");
        transaction.execute(note.bind(version)).await?;
    }
    Ok(())
}

/// A worker of the old schema cannot record the job that it is running in the new one.
async fn expect_no_workers(transaction: &Transaction, version: usize) -> Result<(), Error> {
    let workers = query(match version {
        FIRST_WITH_REPORTS.. => {
            "SELECT report::json->>'name' FROM federation.workers
             WHERE seen_at > now() - interval '15 s' ORDER BY 1"
        }
        _ => {
            "SELECT DISTINCT worker FROM federation.jobs JOIN federation.events USING (batch, id)
             WHERE state = 'queued' AND lease_until > now() AND what = 'started' ORDER BY 1"
        }
    });
    let names: Vec<(Option<String>,)> = transaction.all(workers).await?;
    if names.is_empty() {
        return Ok(());
    }
    let listed: Vec<_> = names.iter().filter_map(|(name,)| name.as_deref()).take(5).collect();
    let text = format!(
        "workers of an older release still report ({} in all: {}): stop them, and run \
         `fedctl migrate`. One that was killed counts for 15 s more",
        names.len(),
        listed.join(", ")
    );
    Err(Error::new(ErrorKind::Busy, text))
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
