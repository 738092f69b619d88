//! A transaction that lasts while its client is alive, and no longer.

use std::{sync::Arc, time::Duration};

use sqlx::postgres::PgRow;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Query, Statements, connection::Isolation, pool::Checkout};
use crate::{error::Error, runtime};

/// Well below the server's `idle_in_transaction_session_timeout`.
const KEEPALIVE: Duration = Duration::from_secs(4);

/// The connection, or the error that ended the transaction.
type State = Mutex<Result<Checkout, Error>>;

/// Dropping it rolls it back. So does any statement that fails or is dropped halfway.
pub(crate) struct Transaction {
    state: Arc<State>,
    _keepalive: AbortOnDropHandle<()>,
}

impl Transaction {
    pub(super) async fn begin(mut checkout: Checkout, isolation: Isolation) -> Result<Self, Error> {
        checkout.connection.begin(isolation).await?;
        let state = Arc::new(Mutex::new(Ok(checkout)));
        Ok(Self { _keepalive: runtime::spawn(keep_alive(state.clone())), state })
    }

    /// Runs statements that have no parameters.
    pub(crate) async fn script(&self, sql: &'static str) -> Result<(), Error> {
        run_script(&self.state, sql).await
    }

    /// For a transaction that reads much of a table, where a scan beats the indexes.
    pub(crate) async fn plan_freely(&self) -> Result<(), Error> {
        let mut state = self.state.lock().await;
        let mut checkout = take(&mut state)?;
        checkout.connection.plan_freely().await.map(|()| *state = Ok(checkout))
    }

    /// Undoes [`plan_freely`](Self::plan_freely), for statements that each touch a few rows.
    pub(crate) async fn plan_by_index(&self) -> Result<(), Error> {
        self.script("SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off").await
    }

    pub(super) async fn migration(&self, sql: &'static str) -> Result<(), Error> {
        let mut state = self.state.lock().await;
        let mut checkout = take(&mut state)?;
        checkout.connection.run_migration(sql).await.map(|()| *state = Ok(checkout))
    }

    pub(crate) async fn commit(self) -> Result<(), Error> {
        let mut checkout = take(&mut *self.state.lock().await)?;
        checkout.connection.run_script("COMMIT").await?;
        checkout.release();
        Ok(())
    }
}

impl Statements for Transaction {
    async fn rows(&self, query: Query) -> Result<Vec<PgRow>, Error> {
        let mut state = self.state.lock().await;
        let mut checkout = take(&mut state)?;
        let rows = checkout.connection.run(query).await;
        *state = rows.as_ref().map(|_| checkout).map_err(Error::clone);
        rows
    }
}

/// The connection is out of `state` during a request, so dropping the request closes it.
fn take(state: &mut Result<Checkout, Error>) -> Result<Checkout, Error> {
    let ended = || Error::unavailable("the transaction was interrupted");
    let error = state.as_ref().err().cloned().unwrap_or_else(ended);
    std::mem::replace(state, Err(error))
}

async fn run_script(state: &State, sql: &'static str) -> Result<(), Error> {
    let mut state = state.lock().await;
    let mut checkout = take(&mut state)?;
    let ran = checkout.connection.run_script(sql).await;
    *state = ran.clone().map(|()| checkout);
    ran
}

/// The server ends a transaction that is idle, to free the locks of a client that
/// has vanished. This shows it that the client only waits, for input or for the broker.
async fn keep_alive(state: Arc<State>) {
    loop {
        tokio::time::sleep(KEEPALIVE).await;
        if run_script(&state, "SELECT").await.is_err() {
            return;
        }
    }
}
