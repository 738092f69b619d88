//! Connects to Postgres, and keeps this program's tables in one schema.

use std::{io, time::Duration};

use anyhow::{Context, Result};
use sqlx::{
    ConnectOptions, PgConnection, PgPool, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use crate::config::secret_url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);
/// Long enough to merge two large tables.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);
/// The advisory lock under which processes migrate in turn: "vetrix" in ASCII.
const MIGRATION_LOCK: i64 = 0x7665_7472_6978;

/// The schema that has our tables, or else the one to make them in. The ledger's schema
/// is the last choice for new tables, because dropping a ledger must not drop the email.
const CHOOSE_SCHEMA: &str = "
    SELECT quote_ident(schema)
    FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (schema, place)
    WHERE has_schema_privilege(schema, 'CREATE')
    ORDER BY NOT EXISTS (SELECT FROM pg_tables
                         WHERE (schemaname, tablename) = (schema, 'email_deliveries')
                           AND (place = 1 OR pg_has_role(tableowner, 'USAGE'))),
             schema = 'federation', place
    LIMIT 1";

/// Migrates the database, and returns a pool whose connections see only our schema.
pub async fn connect(url: &str) -> Result<PgPool> {
    let options = PgConnectOptions::from_url(&secret_url("DATABASE_URL", url)?)
        .context("DATABASE_URL is not a Postgres URL")?;
    let pool = PgPoolOptions::new().acquire_timeout(CONNECT_TIMEOUT);
    let unpinned = pool.clone().connect_with(options.clone()).await;
    let unpinned = unpinned.context("cannot connect to the database of DATABASE_URL")?;
    let schema = timeout(MIGRATION_TIMEOUT, migrate(&unpinned))
        .await
        .context("the database did not finish its migration within 10 minutes")?
        .context("cannot migrate the database")?;
    unpinned.close().await;
    let pool = pool.after_connect(move |connection, _| {
        let schema = schema.clone();
        Box::pin(async move { set_search_path(connection, &schema).await })
    });
    Ok(pool.connect_lazy_with(options))
}

async fn set_search_path(connection: &mut PgConnection, schema: &str) -> sqlx::Result<()> {
    let query = sqlx::query("SELECT set_config('search_path', $1, false)");
    query.bind(schema).execute(connection).await.map(drop)
}

/// Returns the quoted name of the schema that has the tables.
async fn migrate(pool: &PgPool) -> Result<String> {
    let mut transaction = pool.begin().await?;
    let lock = sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(MIGRATION_LOCK);
    lock.execute(&mut *transaction).await?;
    sqlx::raw_sql(include_str!("../migrations/merge.sql")).execute(&mut *transaction).await?;
    let schema: String = sqlx::query_scalar(CHOOSE_SCHEMA)
        .fetch_optional(&mut *transaction)
        .await?
        .context("the role may not create tables in any schema of its search path")?;
    set_search_path(&mut transaction, &schema).await?;
    let first = Migration::new(
        1,
        "deliveries and settings".into(),
        MigrationType::Simple,
        // Its checksum is stored, so not even a comment in this file may change.
        include_str!("../migrations/1.sql").into_sql_str(),
        false,
    );
    Migrator::with_migrations(vec![first]).run(&mut *transaction).await?;
    sqlx::raw_sql(include_str!("../migrations/outage.sql")).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(schema)
}

/// Awaits a query, and fails if Postgres takes too long over it.
pub async fn with_deadline<T>(query: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    timeout(QUERY_TIMEOUT, query).await.unwrap_or_else(|_| {
        let cause = format!("Postgres did not answer within {QUERY_TIMEOUT:?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, cause).into())
    })
}
