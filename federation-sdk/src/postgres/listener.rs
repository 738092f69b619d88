//! A connection that listens for notifications. They only hurry a poll, so any
//! failure simply ends it.

use std::time::Duration;

use sqlx::{
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
    query_scalar,
};
use tokio::time::timeout;

use super::error;
use crate::error::Error;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// After this long without a notification, the connection is tested.
const QUIET: Duration = Duration::from_secs(10);
/// These make the server free the locks of a listener whose machine has vanished.
const KEEPALIVES: [(&str, &str); 3] = [
    ("tcp_keepalives_idle", "20"),
    ("tcp_keepalives_interval", "5"),
    ("tcp_keepalives_count", "3"),
];

pub(crate) struct Listener(PgListener);

impl Listener {
    pub(super) async fn open(options: &PgConnectOptions, channel: &str) -> Result<Self, Error> {
        // sqlx gives notifications only to a connection from a pool of its own.
        let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let pool = pool.connect_lazy_with(options.clone().options(KEEPALIVES));
        let mut listener = answer(PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        answer(listener.listen(channel)).await.map(|()| Self(listener))
    }

    /// Takes those of the advisory locks that are free, for as long as this connection
    /// lasts. Returns whether it holds any.
    pub(crate) async fn try_lock(&mut self, names: &[String]) -> Result<bool, Error> {
        let lock = query_scalar(
            "SELECT count(*) FILTER (WHERE pg_try_advisory_lock(hashtextextended(name, 0))) > 0
             FROM unnest($1::text[]) AS name",
        );
        answer(lock.bind(names).fetch_one(&mut self.0)).await
    }

    /// The next notification's payload, or `None` after a quiet spell.
    pub(crate) async fn next(&mut self) -> Result<Option<String>, Error> {
        match timeout(QUIET, self.0.try_recv()).await {
            Ok(Ok(Some(notification))) => Ok(Some(notification.payload().to_owned())),
            Ok(Ok(None)) => Err(error::failed(sqlx::Error::PoolClosed)),
            Ok(Err(error)) => Err(error::failed(error)),
            Err(_) => Ok(None),
        }
    }
}

async fn answer<T>(request: impl Future<Output = sqlx::Result<T>>) -> Result<T, Error> {
    let answered = timeout(ANSWER_TIMEOUT, request).await;
    answered.map_err(|_| error::silent(ANSWER_TIMEOUT))?.map_err(error::failed)
}
