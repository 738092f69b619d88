//! An application that has no SDK, and uses tracked jobs through SQL alone.

use std::collections::HashSet;

use federation_sdk::JobId;
use futures_util::future::join_all;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Decode, PgExecutor, Postgres, Type};

use crate::{Act, Database, QUEUE, Site, until};

/// It connects for each statement, so it outlasts a restart and keeps no connection
/// of the shared server.
pub struct Application {
    pub database: Database,
}

impl Application {
    /// Makes the schema in `database`, which must be the one that `site` has.
    pub async fn new(site: &Site, database: Database) -> Self {
        site.fedctl("migrate").await.exits(0);
        Self { database }
    }

    /// The first column of a query's rows.
    pub async fn column<T>(&self, sql: &str) -> Vec<T>
    where
        T: for<'r> Decode<'r, Postgres> + Type<Postgres> + Send + Unpin,
    {
        let mut connection = self.database.connect().await;
        sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap()
    }

    /// How many rows there are in `rows`, which is what follows `FROM`.
    pub async fn count(&self, rows: &str) -> i64 {
        self.column(&format!("SELECT count(*) FROM {rows}")).await[0]
    }

    /// `more` is any further arguments, each after a comma.
    pub async fn enqueue(&self, act: &Act, more: &str) -> JobId {
        Self::enqueue_alone(&mut self.database.connect().await, act, more).await
    }

    /// Retries after a serialization failure, as an application with a strict isolation level must.
    async fn enqueue_alone(connection: &mut sqlx::PgConnection, act: &Act, more: &str) -> JobId {
        match Self::enqueue_on(&mut *connection, act, more).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some("40001") => {
                Self::enqueue_on(connection, act, more).await.unwrap()
            }
            enqueued => enqueued.unwrap(),
        }
    }

    pub async fn enqueue_on(
        connection: impl PgExecutor<'_>,
        act: &Act,
        more: &str,
    ) -> sqlx::Result<JobId> {
        let sql = format!("SELECT federation.enqueue('{QUEUE}', $1::jsonb{more})::text");
        let call = sqlx::query_scalar(AssertSqlSafe(sql)).bind(json!(act).to_string());
        call.fetch_one(connection).await.map(|id: String| id.parse().unwrap())
    }

    /// The job's row of the view, or null.
    pub async fn status(&self, id: JobId) -> Value {
        let sql = format!("SELECT to_json(s)::text FROM federation.job_status s WHERE id = '{id}'");
        let row = self.column::<String>(&sql).await.pop();
        row.map_or(Value::Null, |row| serde_json::from_str(&row).unwrap())
    }

    pub async fn until_state(&self, id: JobId, state: &str) {
        until(&format!("{id} is {state}"), async || self.status(id).await["state"] == state).await;
    }

    /// Enqueues one key from many open connections at once, and returns the ids that they got.
    pub async fn race(&self, key: &str, connections: usize) -> HashSet<JobId> {
        let mut racers = join_all((0..connections).map(|_| self.database.connect())).await;
        let key = format!(", key => '{key}'");
        let calls = racers.iter_mut().map(|racer| Self::enqueue_alone(racer, &Act::Succeed, &key));
        join_all(calls).await.into_iter().collect()
    }
}
