//! One connection to Postgres, on which every request has a deadline.

use std::time::Duration;

use sqlx::{
    AssertSqlSafe, ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgRow},
};
use tokio::time::timeout;

use super::{Query, error, options, statements::decode};
use crate::error::{Error, ErrorKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// Longer than `statement_timeout`, so that a server that is only slow says so itself.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(610);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// These make the server free what a vanished client has locked.
const SERVER_TIMEOUTS: [(&str, &str); 3] = [
    ("statement_timeout", "18s"),
    ("lock_timeout", "10s"),
    ("idle_in_transaction_session_timeout", "15s"),
];
/// The ledger's tables go from empty to millions of rows faster than their statistics follow.
/// These keep every statement on its indexes, with one plan for all its runs.
const PLANNER: [(&str, &str); 6] = [
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("jit", "off"),
    ("plan_cache_mode", "force_generic_plan"),
];
/// A setting that we send at start-up. Postgres applies it, and a pooler refuses or drops it.
const OWN_SESSION: &str = "federation.own_session";
/// `ANALYZE (SKIP_LOCKED)` is the newest feature that we use.
const OLDEST_VERSION: i32 = 12;

/// Whether a connection has a session of the server to itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SessionMode {
    Direct,
    /// A pooler may change the session between transactions. So statements are
    /// not kept prepared, and each runs inside a transaction.
    Pooled,
}

pub(super) struct Connection {
    raw: PgConnection,
    pub mode: SessionMode,
}

impl Connection {
    /// `known` is the mode that an earlier connection to this address found.
    pub(super) async fn open(
        options: &PgConnectOptions,
        known: Option<SessionMode>,
    ) -> Result<Self, Error> {
        let failure = |cause: String| {
            let text =
                format!("cannot connect to Postgres at {}: {cause}", options::address(options));
            Error::new(ErrorKind::Database, text)
        };
        match timeout(CONNECT_TIMEOUT, Self::handshake(options, known)).await {
            Ok(Ok((connection, OLDEST_VERSION..))) => Ok(connection),
            Ok(Ok((_, version))) => Err(failure(format!(
                "it is version {version}, and the oldest that works is {OLDEST_VERSION}"
            ))),
            Ok(Err(error)) => Err(error::with_io_source(failure(error::cause(&error)), error)),
            Err(_) => Err(failure(format!("it did not answer within {CONNECT_TIMEOUT:?}"))),
        }
    }

    /// Returns the server's major version too.
    async fn handshake(
        options: &PgConnectOptions,
        known: Option<SessionMode>,
    ) -> sqlx::Result<(Self, i32)> {
        let direct = options.clone().options(SERVER_TIMEOUTS).options(PLANNER);
        let direct = direct.options([(OWN_SESSION, "on")]);
        let mut raw = match known {
            Some(SessionMode::Pooled) => options.connect().await?,
            _ => match direct.connect().await {
                // Poolers refuse start-up settings as a protocol violation or a missing feature.
                Err(error) if matches!(error::code(&error).as_deref(), Some("08P01" | "0A000")) => {
                    options.connect().await?
                }
                connected => connected?,
            },
        };
        let probe = format!(
            "SELECT current_setting('server_version_num')::int / 10000,
                    current_setting('{OWN_SESSION}', true) IS NOT DISTINCT FROM 'on'"
        );
        let row = sqlx::raw_sql(AssertSqlSafe(probe)).fetch_one(&mut raw).await?;
        let (version, is_direct) = decode(&row)?;
        let mode = if is_direct { SessionMode::Direct } else { SessionMode::Pooled };
        Ok((Self { raw, mode }, version))
    }

    pub(super) async fn run(&mut self, query: Query) -> Result<Vec<PgRow>, Error> {
        let query = query.persistent(self.mode == SessionMode::Direct);
        answer(ANSWER_TIMEOUT, query.fetch_all(&mut self.raw)).await
    }

    /// Runs statements that have no parameters.
    pub(super) async fn run_script(&mut self, sql: &'static str) -> Result<(), Error> {
        answer(ANSWER_TIMEOUT, sqlx::raw_sql(sql).execute(&mut self.raw)).await.map(drop)
    }

    /// Runs a migration, in a transaction. Building an index of a large ledger takes long.
    pub(super) async fn run_migration(&mut self, sql: &'static str) -> Result<(), Error> {
        self.plan_freely().await?;
        self.run_script("SET LOCAL statement_timeout = '10min'").await?;
        answer(MIGRATION_TIMEOUT, sqlx::raw_sql(sql).execute(&mut self.raw)).await.map(drop)
    }

    /// `statement` is `BEGIN`, with any options.
    pub(super) async fn begin(&mut self, statement: &'static str) -> Result<(), Error> {
        let settings = SERVER_TIMEOUTS.iter().chain(&PLANNER);
        let settings = settings.map(|(name, value)| format!("; SET LOCAL {name} = '{value}'"));
        let script =
            sqlx::raw_sql(AssertSqlSafe(statement.to_owned() + &settings.collect::<String>()));
        answer(ANSWER_TIMEOUT, script.execute(&mut self.raw)).await.map(drop)
    }

    /// Gives the planner its choices back for one transaction, which reads many rows.
    pub(super) async fn plan_freely(&mut self) -> Result<(), Error> {
        self.run_script(
            "SET LOCAL enable_seqscan = on; SET LOCAL enable_bitmapscan = on;
             SET LOCAL enable_hashjoin = on; SET LOCAL enable_mergejoin = on;
             SET LOCAL plan_cache_mode = force_custom_plan",
        )
        .await
    }

    /// Whether the server answers at once.
    pub(super) async fn is_alive(&mut self) -> bool {
        answer(PING_TIMEOUT, sqlx::raw_sql("SELECT").execute(&mut self.raw)).await.is_ok()
    }
}

async fn answer<T>(
    deadline: Duration,
    request: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, Error> {
    timeout(deadline, request).await.map_err(|_| error::silent(deadline))?.map_err(error::failed)
}
