//! One connection to Postgres, on which every request has a deadline.

use std::time::Duration;

use sqlx::{
    AssertSqlSafe, ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgRow},
};
use tokio::time::timeout;

use super::{
    Query, error,
    options::{self, Servers},
    row,
    statements::decode,
};
use crate::error::{Error, ErrorKind};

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
/// The database's defaults are the application's. Our statements rely on these, and a commit that
/// was confirmed must outlast a crash. `$local` is whether they last for one transaction.
const OWN_DEFAULTS: &str = "
    SELECT set_config('default_transaction_isolation', 'read committed', $local),
           set_config('standard_conforming_strings', 'on', $local),
           CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', $local) END,
           CASE WHEN current_setting('transaction_timeout', true) <> '0' THEN set_config('transaction_timeout', '0', $local) END";
/// A setting that we send at start-up. Postgres applies it, and a pooler refuses or drops it.
const OWN_SESSION: &str = "federation.own_session";
/// `ANALYZE (SKIP_LOCKED)` is the newest feature that we use.
const OLDEST_VERSION: u32 = 12;

/// Whether a connection has a session of the server to itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SessionMode {
    Direct,
    /// A pooler may change the session between transactions. So statements are
    /// not kept prepared, and each runs inside a transaction.
    Pooled,
}

#[derive(Clone, Copy)]
pub(super) enum Isolation {
    ReadCommitted,
    /// All its statements see the same instant, and none writes.
    Snapshot,
}

pub(super) struct Connection {
    raw: PgConnection,
    pub mode: SessionMode,
    /// Its place in the list of hosts.
    pub host: usize,
}

row! {
    struct Server {
        version: u32,
        is_direct: bool,
        is_read_only: bool,
    }
}

impl Connection {
    /// Connects to the first of `servers` that will do. It starts with the host of the `last`
    /// connection, whose mode it then knows.
    pub(super) async fn open(
        servers: &Servers,
        last: Option<(usize, SessionMode)>,
    ) -> Result<Self, Error> {
        let (count, mut failure) = (servers.hosts.len(), None::<Error>);
        for host in (0..count).map(|n| (n + last.map_or(0, |(host, _)| host)) % count) {
            let known = last.filter(|(at, _)| *at == host).map(|(_, mode)| mode);
            match Self::open_host(servers, host, known).await {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = Some(error.with_hints(failure)),
            }
        }
        Err(failure.unwrap_or_else(|| Error::config("FEDERATION_DATABASE_URL names no host")))
    }

    async fn open_host(
        servers: &Servers,
        host: usize,
        known: Option<SessionMode>,
    ) -> Result<Self, Error> {
        let (options, patience) = (&servers.hosts[host], servers.connect_timeout);
        let doing = format!("cannot connect to Postgres at {}", options::address(options));
        let connected = timeout(patience, Self::handshake(options, known)).await.map_err(|_| {
            Error::unavailable(format!("{doing}: it did not answer within {patience:?}"))
        })?;
        let (raw, Server { version, is_direct, is_read_only }) =
            connected.map_err(|error| error::of_request(&doing, error))?;
        if version < OLDEST_VERSION {
            let why =
                format!("it is version {version}, and the oldest that works is {OLDEST_VERSION}");
            return Err(Error::new(ErrorKind::Database, format!("{doing}: {why}")));
        } else if is_read_only && servers.needs_primary {
            return Err(Error::unavailable(format!("{doing}: it is a standby, or read-only")));
        }
        Ok(Self {
            raw,
            host,
            mode: if is_direct { SessionMode::Direct } else { SessionMode::Pooled },
        })
    }

    async fn handshake(
        options: &PgConnectOptions,
        known: Option<SessionMode>,
    ) -> sqlx::Result<(PgConnection, Server)> {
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
            "SELECT current_setting('server_version_num')::bigint / 10000 AS version,
                    current_setting('{OWN_SESSION}', true) IS NOT DISTINCT FROM 'on' AS is_direct,
                    current_setting('transaction_read_only') = 'on' AS is_read_only"
        );
        let server: Server =
            decode(&sqlx::raw_sql(AssertSqlSafe(probe)).fetch_one(&mut raw).await?)?;
        if server.is_direct {
            let defaults = OWN_DEFAULTS.replace("$local", "false");
            sqlx::raw_sql(AssertSqlSafe(defaults)).execute(&mut raw).await?;
        }
        Ok((raw, server))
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

    pub(super) async fn begin(&mut self, isolation: Isolation) -> Result<(), Error> {
        let mut script = String::from(match isolation {
            Isolation::ReadCommitted => "BEGIN ISOLATION LEVEL READ COMMITTED",
            Isolation::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        });
        if self.mode == SessionMode::Pooled {
            let settings = SERVER_TIMEOUTS.iter().chain(&PLANNER);
            script.extend(settings.map(|(name, value)| format!("; SET LOCAL {name} = '{value}'")));
            script += &format!(";{}", OWN_DEFAULTS.replace("$local", "true"));
        }
        answer(ANSWER_TIMEOUT, sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut self.raw))
            .await
            .map(drop)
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
