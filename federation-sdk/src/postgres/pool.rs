//! A small pool. A connection returns to it only after a request that succeeded.
//! sqlx's own pool keeps a silent connection, and hides why it cannot connect.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use secrecy::SecretString;
use sqlx::postgres::PgConnectOptions;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use super::{
    connection::{Connection, SessionMode},
    options::{self, Servers},
};
use crate::error::Error;

const MAX_CONNECTIONS: usize = 4;
pub(super) const CHECKOUT_TIMEOUT: Duration = Duration::from_secs(25);
/// A connection that was idle for longer is tested before it is used.
const TRUSTED_IDLE: Duration = Duration::from_secs(2);
/// Spare connections are closed after this long, so that an idle worker holds few.
const LONGEST_IDLE: Duration = Duration::from_secs(120);

pub(super) struct Pool {
    servers: Servers,
    permits: Arc<Semaphore>,
    /// Each with the time of its last use, the latest last.
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// The host and the mode of the latest connection.
    last: Mutex<Option<(usize, SessionMode)>>,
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

impl Pool {
    pub(super) fn new(url: &SecretString) -> Result<Arc<Self>, Error> {
        let (permits, (idle, last)) = (Semaphore::new(MAX_CONNECTIONS).into(), <_>::default());
        Ok(Arc::new(Self { servers: options::parse(url)?, permits, idle, last }))
    }

    /// The host in use, unless it is a pooler.
    pub(super) fn direct_host(&self) -> Option<&PgConnectOptions> {
        let (host, mode) = (*self.last.lock())?;
        (mode == SessionMode::Direct).then(|| &self.servers.hosts[host])
    }

    pub(super) async fn checkout(self: &Arc<Self>) -> Result<Checkout, Error> {
        let permit = timeout(CHECKOUT_TIMEOUT, self.permits.clone().acquire_owned()).await;
        let Ok(Ok(_permit)) = permit else {
            let text = format!(
                "this process's {MAX_CONNECTIONS} connections to Postgres stayed busy for {CHECKOUT_TIMEOUT:?}"
            );
            return Err(Error::unavailable(text));
        };
        let connection = match self.idle_connection().await {
            Some(connection) => connection,
            None => {
                let last = *self.last.lock();
                Connection::open(&self.servers, last).await?
            }
        };
        *self.last.lock() = Some((connection.host, connection.mode));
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
