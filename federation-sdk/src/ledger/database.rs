//! Connections to Postgres, and the schema's migrations.

use std::{sync::Arc, time::Duration};

use federation_core::internal::describe;
use secrecy::{ExposeSecret, SecretString};
use sqlx::{
    ConnectOptions, Connection, PgConnection, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::{sync::OnceCell, time::timeout};

use crate::{Config, Error, ErrorKind, identity, runtime::Task};

/// In order. A released one never changes, and a new one may only add, so that
/// old and new workers can share a database during a deploy.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];
/// Any number that is ours alone: "federatn".
const MIGRATION_LOCK: i64 = 0x6665_6465_7261_746e;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// For a worker's requests, which are all small.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// An [`Error`] that `?` also makes of sqlx's, which stay out of the public API.
pub(crate) struct Fault(pub Error);

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        Self(Error::new(ErrorKind::Database, format!("the database failed: {}", describe(&error))))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.0
    }
}

#[derive(Clone)]
pub(crate) struct Database {
    pool: PgPool,
    migrated: Arc<OnceCell<()>>,
}

impl Database {
    /// Connects on first use.
    pub(crate) fn new(url: &SecretString) -> Result<Self, Error> {
        // sqlx would take an unescaped password for a host or an option, and log it.
        let url = url::Url::parse(url.expose_secret()).ok().filter(|url| {
            url.scheme().starts_with("postgres")
                && !url[url::Position::BeforePath..].contains(['@', '#'])
        });
        let options =
            url.and_then(|url| PgConnectOptions::from_url(&url).ok()).ok_or_else(|| {
                Error::config(
                    "FEDERATION_DATABASE_URL must be postgres://user:password@host/database, \
                 with / ? # @ in the password percent-encoded",
                )
            })?;
        let _on_our_thread = crate::runtime::handle().enter();
        let pool = PgPoolOptions::new()
            .max_connections(2)
            .acquire_timeout(CONNECT_TIMEOUT)
            // Only a connection that has lain idle is worth a round trip to test.
            .test_before_acquire(false)
            .before_acquire(|connection, age| {
                Box::pin(async move {
                    Ok(age.idle_for < Duration::from_secs(1) || connection.ping().await.is_ok())
                })
            })
            .connect_lazy_with(
                options.application_name(&identity::PROCESS).disable_statement_logging(),
            );
        Ok(Self { pool, migrated: Arc::default() })
    }

    pub(crate) fn required(config: &Config) -> Result<Self, Error> {
        Self::new(config.database_url.as_ref().ok_or_else(|| {
            Error::config(
                "FEDERATION_DATABASE_URL is not set: set it, or run `fedctl dev up --postgres`",
            )
        })?)
    }

    pub(crate) async fn connection(&self) -> Result<PoolConnection<Postgres>, Fault> {
        let mut connection = self.pool.acquire().await.map_err(|error| {
            let options = self.pool.connect_options();
            let cause = match error {
                sqlx::Error::PoolTimedOut => "it is down, or did not answer within 8 s".to_owned(),
                error => describe(&error),
            };
            let (host, port) = (options.get_host(), options.get_port());
            Error::new(
                ErrorKind::Database,
                format!("cannot connect to Postgres at {host}:{port}: {cause}"),
            )
        })?;
        self.migrated.get_or_try_init(|| migrate(&mut connection)).await?;
        Ok(connection)
    }

    /// Runs a worker's request under a deadline, on the SDK's thread: a socket
    /// opened on a handler's runtime would stall whenever that handler blocks.
    pub(crate) async fn request<T, F>(
        &self,
        request: impl FnOnce(PoolConnection<Postgres>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Fault>> + Send,
    {
        self.request_within(REQUEST_TIMEOUT, request).await
    }

    pub(crate) async fn request_within<T, F>(
        &self,
        patience: Duration,
        request: impl FnOnce(PoolConnection<Postgres>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Fault>> + Send,
    {
        let database = self.clone();
        let asking = async move { request(database.connection().await?).await };
        let answer = Task::spawn(async move { timeout(patience, asking).await }).join().await;
        let silent = |_| {
            Error::new(ErrorKind::Database, format!("Postgres did not answer within {patience:?}"))
        };
        Ok(answer.map_err(silent)??)
    }
}

async fn version(connection: &mut PgConnection) -> Result<usize, Fault> {
    let exists = "SELECT EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ('federation', 'migrations'))";
    if !sqlx::query_scalar(exists).fetch_one(&mut *connection).await? {
        return Ok(0);
    }
    let latest = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM federation.migrations");
    Ok(latest.fetch_one(connection).await.map(|version: i32| version as usize)?)
}

/// Safe when many processes start at once. With nothing to do it needs no right to create.
async fn migrate(connection: &mut PgConnection) -> Result<(), Fault> {
    if version(connection).await? >= MIGRATIONS.len() {
        return Ok(());
    }
    let mut transaction = connection.begin().await?;
    sqlx::query("SELECT pg_advisory_xact_lock($1)")
        .bind(MIGRATION_LOCK)
        .execute(&mut *transaction)
        .await?;
    let done = version(&mut transaction).await?;
    if done == 0 {
        // An administrator may have made the schema for a role that cannot.
        let start = "DO $$ BEGIN
                         IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'federation') THEN
                             CREATE SCHEMA federation;
                         END IF;
                     END $$;
                     CREATE TABLE federation.migrations (
                         version integer PRIMARY KEY,
                         applied_at timestamptz NOT NULL DEFAULT now()
                     )";
        sqlx::raw_sql(start).execute(&mut *transaction).await?;
    }
    for (version, migration) in (1i32..).zip(MIGRATIONS).skip(done) {
        sqlx::raw_sql(*migration).execute(&mut *transaction).await?;
        let note = sqlx::query("INSERT INTO federation.migrations (version) VALUES ($1)");
        note.bind(version).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}
