//! One test's own database, on a Postgres that tests share.

use std::sync::LazyLock;

use federation_sdk::testing::TestDatabase;
use rustix::process::{Pid, Signal, kill_process};
use sqlx::{AssertSqlSafe, Connection, PgConnection, postgres::PgConnectOptions};
use tokio::sync::OnceCell;

use crate::until;

/// A database on the shared server. A test that stops or reconfigures the server uses a
/// `TestDatabase` instead.
pub struct Database(String);

impl Database {
    /// With `FEDERATION_TEST_STRICT_DATABASE` it is serializable, and publishes all its changes.
    pub async fn shared() -> Self {
        static SERVER: LazyLock<TestDatabase> = LazyLock::new(|| TestDatabase::start().unwrap());
        let (server, name) = (Self::on(&SERVER), format!("test_{}", uuid::Uuid::new_v4().simple()));
        static TUNED: OnceCell<()> = OnceCell::const_new();
        TUNED.get_or_init(|| server.tune_for_tests()).await;
        server.execute(&format!("CREATE DATABASE {name}")).await;
        let database = Self(format!("{}/{name}", server.0.strip_suffix("/postgres").unwrap()));
        if std::env::var_os("FEDERATION_TEST_STRICT_DATABASE").is_some() {
            let isolation = "default_transaction_isolation = serializable";
            database.execute(&format!("ALTER DATABASE {name} SET {isolation}")).await;
            database.execute("CREATE PUBLICATION captured FOR ALL TABLES").await;
        }
        database
    }

    /// Unoptimised, a SCRAM login takes a large part of a second, and several seconds beside
    /// other tests. No test crashes this server's machine, so it need not wait for the disk either.
    async fn tune_for_tests(&self) {
        let (_, login) = self.0.split_once("federation:").unwrap();
        let (password, _) = login.split_once('@').unwrap();
        let mut connection = self.connect().await;
        for statement in [
            "ALTER SYSTEM SET fsync = off",
            // It would go on visiting the databases of all the tests that have ended.
            "ALTER SYSTEM SET autovacuum = off",
            "COPY (SELECT 'host all all 127.0.0.1/32 md5') TO PROGRAM 'cat > pg_hba.conf'",
            "SELECT pg_reload_conf()",
            &format!("SET password_encryption = md5; ALTER ROLE federation PASSWORD '{password}'"),
        ] {
            sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
        }
        until("the login works", async || PgConnection::connect(&self.0).await.is_ok()).await;
    }

    pub fn on(server: &TestDatabase) -> Self {
        Self(server.url())
    }

    pub fn url(&self) -> String {
        self.0.clone()
    }

    pub fn port(&self) -> u16 {
        self.0.parse::<PgConnectOptions>().unwrap().get_port()
    }

    /// The URL by way of a proxy on `port`.
    pub fn url_at(&self, port: u16) -> String {
        self.0.replace(&format!(":{}/", self.port()), &format!(":{port}/"))
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.0).await.unwrap()
    }

    pub async fn execute(&self, statement: &str) {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut self.connect().await).await.unwrap();
    }

    /// Sends SIGKILL to a session of a private server, which then ends all its other
    /// processes and recovers from its log.
    pub async fn crash(&self) {
        let is_up = async || PgConnection::connect(&self.0).await.is_ok();
        until("Postgres is up", is_up).await;
        let (mut session, mut witness) = (self.connect().await, self.connect().await);
        let pid = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut session).await;
        kill_process(Pid::from_raw(pid.unwrap()).unwrap(), Signal::KILL).unwrap();
        until("Postgres is down", async || witness.ping().await.is_err()).await;
        until("Postgres is back", is_up).await;
    }

    /// Expires the leases now, so that a test need not wait 15 s for a dead worker's to lapse.
    pub async fn lapse_leases(&self) {
        self.execute(
            "UPDATE federation.jobs SET lease_until = now() WHERE lease_until IS NOT NULL",
        )
        .await;
    }
}
