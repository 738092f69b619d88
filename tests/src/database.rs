//! One test's own database, on a Postgres that tests share.

use std::sync::LazyLock;

use federation_sdk::testing::TestDatabase;
use sqlx::{AssertSqlSafe, Connection, PgConnection, postgres::PgConnectOptions};

/// A database on the shared server. A test that stops or reconfigures the server uses a
/// `TestDatabase` instead.
pub struct Database(String);

impl Database {
    pub async fn shared() -> Self {
        static SERVER: LazyLock<TestDatabase> = LazyLock::new(|| TestDatabase::start().unwrap());
        let (server, name) = (Self::on(&SERVER), format!("test_{}", uuid::Uuid::new_v4().simple()));
        server.execute(&format!("CREATE DATABASE {name}")).await;
        Self(format!("{}/{name}", server.0.strip_suffix("/postgres").unwrap()))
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

    /// Expires the leases now, so that a test need not wait 15 s for a dead worker's to lapse.
    pub async fn lapse_leases(&self) {
        self.execute(
            "UPDATE federation.jobs SET lease_until = now() WHERE lease_until IS NOT NULL",
        )
        .await;
    }
}
