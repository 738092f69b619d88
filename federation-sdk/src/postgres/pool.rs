//! A small pool. A connection returns to it only after a request that succeeded.
//! sqlx's own pool keeps a silent connection, and hides why it cannot connect.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use sqlx::postgres::{PgConnectOptions, PgRow};
use tokio::{
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::{
    Query, Statements, Transaction,
    connection::{Connection, SessionMode},
    listener::Listener,
    migrate::migrate,
    options,
};
use crate::{
    config::Config,
    error::{Error, ErrorKind},
    runtime,
};

const MAX_CONNECTIONS: usize = 4;
/// How many of them may be in transactions that write many rows.
const MAX_LONG_TRANSACTIONS: usize = 1;
const CHECKOUT_TIMEOUT: Duration = Duration::from_secs(25);
/// A connection that was idle for longer is tested before it is used.
const TRUSTED_IDLE: Duration = Duration::from_secs(2);
/// Spare connections are closed after this long, so that an idle worker holds few.
const LONGEST_IDLE: Duration = Duration::from_secs(120);

/// The ledger's database. Clones share its connections.
#[derive(Clone)]
pub(crate) struct Database(Arc<Pool>);

struct Pool {
    url: SecretString,
    options: PgConnectOptions,
    permits: Arc<Semaphore>,
    long_transactions: Semaphore,
    /// Each with the time of its last use, the latest last.
    idle: Mutex<Vec<(Connection, Instant)>>,
    mode: Mutex<Option<SessionMode>>,
    migrated: OnceCell<()>,
}

/// A connection in use. Dropping it closes the connection, which rolls back
/// whatever it had begun.
pub(super) struct Checkout {
    pub connection: Connection,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Checkout {
    pub(super) fn release(self) {
        let mut idle = self.pool.idle.lock();
        idle.retain(|(_, used)| used.elapsed() < LONGEST_IDLE);
        idle.push((self.connection, Instant::now()));
    }
}

impl Database {
    /// The pool that all workers and rate limits of this process share for `url`.
    pub(crate) fn shared(url: &SecretString) -> Result<Self, Error> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let mut pools = POOLS.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        let mut open = pools.iter().filter_map(Weak::upgrade);
        if let Some(pool) = open.find(|pool| pool.url.expose_secret() == url.expose_secret()) {
            return Ok(Self(pool));
        }
        Self::new(url).inspect(|database| pools.push(Arc::downgrade(&database.0)))
    }

    /// A pool of its own, which connects on first use.
    fn new(url: &SecretString) -> Result<Self, Error> {
        Ok(Self(Arc::new(Pool {
            url: url.clone(),
            options: options::parse(url)?,
            long_transactions: Semaphore::new(MAX_LONG_TRANSACTIONS),
            permits: Semaphore::new(MAX_CONNECTIONS).into(),
            idle: <_>::default(),
            mode: <_>::default(),
            migrated: <_>::default(),
        })))
    }

    /// For an operation that cannot do without a database. By default it gets a pool of its
    /// own, since a submit keeps a connection for as long as its input lasts.
    pub(crate) fn required(config: &Config) -> Result<Self, Error> {
        let open = if config.shares_pool { Self::shared } else { Self::new };
        open(config.database_url.as_ref().ok_or_else(|| {
            Error::config(
                "FEDERATION_DATABASE_URL is not set: set it, or run `fedctl dev up --postgres`",
            )
        })?)
    }

    /// A connection beside the pool that listens on `channel`. `None` behind a pooler,
    /// which may pass on no notifications.
    pub(crate) async fn listener(&self, channel: &str) -> Result<Option<Listener>, Error> {
        if *self.0.mode.lock() != Some(SessionMode::Direct) {
            return Ok(None);
        }
        Listener::open(&self.0.options, channel).await.map(Some)
    }

    pub(crate) async fn begin(&self) -> Result<Transaction, Error> {
        self.begin_with("BEGIN").await
    }

    /// Waits for a turn at a transaction that may last long, so that such transactions
    /// leave connections for the short statements that acks wait for.
    pub(crate) async fn long_transaction_turn(&self) -> Result<SemaphorePermit<'_>, Error> {
        let turn = timeout(CHECKOUT_TIMEOUT, self.0.long_transactions.acquire()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| {
            let text = format!(
                "another job of this process has been recording a large join for {CHECKOUT_TIMEOUT:?}"
            );
            Error::new(ErrorKind::Database, text)
        })
    }

    /// Begins a transaction whose statements all see the same instant.
    pub(crate) async fn snapshot(&self) -> Result<Transaction, Error> {
        self.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    async fn begin_with(&self, statement: &'static str) -> Result<Transaction, Error> {
        let pool = self.0.clone();
        runtime::run(async move { Transaction::begin(pool.migrated().await?, statement).await })
            .await
    }
}

impl Statements for Database {
    /// Runs on the SDK's thread, so that a handler that blocks holds no connection.
    async fn rows(&self, query: Query) -> Result<Vec<PgRow>, Error> {
        let pool = self.0.clone();
        let request = async move {
            let mut checkout = pool.migrated().await?;
            let connection = &mut checkout.connection;
            let rows = match connection.mode {
                SessionMode::Direct => connection.run(query).await?,
                SessionMode::Pooled => {
                    connection.begin("BEGIN").await?;
                    let rows = connection.run(query).await?;
                    connection.run_script("COMMIT").await.map(|()| rows)?
                }
            };
            checkout.release();
            Ok(rows)
        };
        runtime::run(request).await
    }
}

impl Pool {
    /// A connection to a database whose schema is up to date.
    async fn migrated(self: &Arc<Self>) -> Result<Checkout, Error> {
        let migrating =
            async || migrate(Transaction::begin(self.checkout().await?, "BEGIN").await?).await;
        self.migrated.get_or_try_init(migrating).await?;
        self.checkout().await
    }

    async fn checkout(self: &Arc<Self>) -> Result<Checkout, Error> {
        let permit = timeout(CHECKOUT_TIMEOUT, self.permits.clone().acquire_owned()).await;
        let Ok(Ok(_permit)) = permit else {
            let text = format!(
                "this process's {MAX_CONNECTIONS} connections to Postgres stayed busy for {CHECKOUT_TIMEOUT:?}"
            );
            return Err(Error::new(ErrorKind::Database, text));
        };
        let connection = match self.idle_connection().await {
            Some(connection) => connection,
            None => {
                let known = *self.mode.lock();
                Connection::open(&self.options, known).await?
            }
        };
        *self.mode.lock() = Some(connection.mode);
        Ok(Checkout { connection, pool: self.clone(), _permit })
    }

    async fn idle_connection(&self) -> Option<Connection> {
        let (mut connection, used) = self.idle.lock().pop()?;
        if used.elapsed() < TRUSTED_IDLE || connection.is_alive().await {
            return Some(connection);
        }
        // The others are older, so whatever broke this one has broken them too.
        self.idle.lock().clear();
        None
    }
}
