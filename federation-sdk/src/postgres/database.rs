//! The ledger's database: its statements and transactions, on a schema that is up to date.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use sqlx::postgres::PgRow;
use tokio::{
    sync::{OnceCell, Semaphore, SemaphorePermit},
    time::timeout,
};

use super::{
    Query, Statements, Transaction,
    connection::{Isolation, SessionMode},
    listener::Listener,
    migrate::migrate,
    pool::{CHECKOUT_TIMEOUT, Checkout, Pool},
};
use crate::{config::Config, error::Error, runtime};

/// How many connections may be in transactions that write many rows.
const MAX_LONG_TRANSACTIONS: usize = 1;

/// Clones share its connections.
#[derive(Clone)]
pub(crate) struct Database(Arc<Shared>);

impl PartialEq for Database {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

struct Shared {
    url: SecretString,
    pool: Arc<Pool>,
    long_transactions: Semaphore,
    migrated: OnceCell<()>,
}

impl Database {
    /// The pool that all workers and rate limits of this process share for `url`.
    pub(crate) fn shared(url: &SecretString) -> Result<Self, Error> {
        static POOLS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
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
        let (pool, long_transactions) = (Pool::new(url)?, Semaphore::new(MAX_LONG_TRANSACTIONS));
        Ok(Self(Arc::new(Shared {
            url: url.clone(),
            pool,
            long_transactions,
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
        let Some(host) = self.0.pool.direct_host() else { return Ok(None) };
        Listener::open(host, channel).await.map(Some)
    }

    pub(crate) async fn begin(&self) -> Result<Transaction, Error> {
        self.begin_with(Isolation::ReadCommitted).await
    }

    /// Waits for a turn at a transaction that may last long, so that such transactions
    /// leave connections for the short statements that acks wait for.
    pub(crate) async fn long_transaction_turn(&self) -> Result<SemaphorePermit<'_>, Error> {
        let turn = timeout(CHECKOUT_TIMEOUT, self.0.long_transactions.acquire()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| {
            let text = format!(
                "another job of this process has been recording a large join for {CHECKOUT_TIMEOUT:?}"
            );
            Error::unavailable(text)
        })
    }

    /// Begins a transaction whose statements all see the same instant.
    pub(crate) async fn snapshot(&self) -> Result<Transaction, Error> {
        self.begin_with(Isolation::Snapshot).await
    }

    async fn begin_with(&self, isolation: Isolation) -> Result<Transaction, Error> {
        let pool = self.0.clone();
        runtime::run(async move { Transaction::begin(pool.migrated().await?, isolation).await })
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
                    connection.begin(Isolation::ReadCommitted).await?;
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

impl Shared {
    /// A connection to a database whose schema is up to date.
    async fn migrated(&self) -> Result<Checkout, Error> {
        let migrating = async || {
            migrate(
                Transaction::begin(self.pool.checkout().await?, Isolation::ReadCommitted).await?,
            )
            .await
        };
        self.migrated.get_or_try_init(migrating).await?;
        self.pool.checkout().await
    }
}
