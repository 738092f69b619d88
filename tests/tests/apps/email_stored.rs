//! `vetrix-email` keeps its tables in one schema, and keeps what release 0.1.0 stored.

use federation_tests::*;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgPool};

use crate::email_app::EmailApp;

const IN_PUBLIC: &str = include_str!("../../stored/email-public-v1.sql");
const IN_FEDERATION: &str = include_str!("../../stored/email-federation-v1.sql");

async fn execute(pool: &PgPool, sql: impl Into<String>) {
    sqlx::raw_sql(AssertSqlSafe(sql.into())).execute(pool).await.unwrap();
}

async fn column(pool: &PgPool, sql: impl Into<String>) -> Vec<String> {
    sqlx::query_scalar(AssertSqlSafe(sql.into())).fetch_all(pool).await.unwrap()
}

async fn schemas_with_emails(pool: &PgPool) -> Vec<String> {
    let tables = "SELECT schemaname::text FROM pg_tables WHERE tablename = 'email_deliveries'";
    column(pool, format!("{tables} ORDER BY 1")).await
}

/// Loads a stored schema, with its waits over whatever this machine's clock says.
async fn load(pool: &PgPool, schema: &str) {
    execute(pool, if schema == "public" { IN_PUBLIC } else { IN_FEDERATION }).await;
    let end_waits = "SET not_before = now(), next_retry_at = now() WHERE next_retry_at IS NOT NULL";
    execute(pool, format!("UPDATE {schema}.email_deliveries {end_waits}")).await;
    // The SMTP server would keep this recipient waiting again.
    let rename = "SET recipient = 'claimed@example.org' WHERE recipient = 'hang@example.org'";
    execute(pool, format!("UPDATE {schema}.email_deliveries {rename}")).await;
}

#[tokio::test]
async fn emails_and_settings_stored_in_either_schema_or_both_are_kept_and_sent() {
    let settings = |broker_retry: bool, interval: &str, deprecated: Option<&str>| {
        json!({
            "events.enabled": false, "email.broker_retry": broker_retry,
            "email.reconcile_poll_interval": interval, "email.retry_poll_interval": deprecated,
        })
    };
    for (schemas, expected) in [
        (&["public"][..], settings(true, "45s", None)),
        (&["federation"], settings(false, "2m", Some("7s"))),
        (&["public", "federation"], settings(true, "2m", Some("7s"))),
    ] {
        let app = EmailApp::new(Broker::shared()).await;
        let pool = app.pool().await;
        let ended = "SELECT e::text FROM email_deliveries e WHERE status IN ('sent', 'failed')";
        let mut ended_before = Vec::new();
        for schema in schemas {
            load(&pool, schema).await;
            ended_before.extend(column(&pool, ended).await);
        }
        execute(&pool, "CREATE SCHEMA IF NOT EXISTS federation").await;

        // Processes that start together must not merge twice.
        let replicas = [(); 2].map(|()| app.site.start("vetrix-email worker"));
        let _server = app.serve().await;
        assert_eq!(app.get("admin/settings").await, expected, "{schemas:?}");
        assert_eq!(schemas_with_emails(&pool).await, schemas[..1]);
        let superseded = "SELECT key || '=' || value FROM app_settings WHERE key LIKE 'super%'";
        let lost = ["superseded.email.reconcile_poll_interval=45s"];
        assert_eq!(column(&pool, superseded).await, lost[..schemas.len() - 1]);

        app.change_settings(json!({"email.reconcile_poll_interval": "200ms"})).await;
        until("all are sent", async || app.stats().await["sent"] == 4 * schemas.len()).await;
        assert_eq!(app.stats().await["failed"], schemas.len());
        let subjects: Vec<Value> = app.mailbox().iter().map(|it| it["subject"].clone()).collect();
        assert_eq!(subjects.len(), 3 * schemas.len());
        assert!(
            schemas.iter().all(|schema| subjects.contains(&json!(format!("Welcome, {schema}"))))
        );
        let ended_after = column(&pool, ended).await;
        assert!(ended_before.iter().all(|row| ended_after.contains(row)), "{ended_after:?}");
        for replica in &replicas {
            replica.until_logged("vetrix: email retry worker started").await;
        }
    }
}

#[tokio::test]
async fn an_email_that_is_stored_in_both_schemas_is_not_sent_again() {
    let app = EmailApp::new(Broker::shared()).await;
    let pool = app.pool().await;
    load(&pool, "public").await;
    load(&pool, "federation").await;
    // Each schema has sent one email that the other still has queued.
    let copy_by_hand = "
        DELETE FROM public.email_deliveries WHERE status <> 'sent';
        DELETE FROM federation.email_deliveries WHERE status <> 'sent';
        INSERT INTO public.email_deliveries (id, recipient, content)
            SELECT id, recipient, content FROM federation.email_deliveries;
        INSERT INTO federation.email_deliveries (id, recipient, content)
            SELECT id, recipient, content FROM public.email_deliveries WHERE status = 'sent'";
    execute(&pool, copy_by_hand).await;
    let _server = app.serve().await;
    app.until_status(&app.send("user").await, "sent").await;
    let stats = app.stats().await;
    assert_eq!(json!([stats["sent"], stats["queued"], app.mailbox().len()]), json!([3, 0, 1]));
}

#[tokio::test]
async fn the_ledgers_schema_can_come_and_go_without_taking_the_emails() {
    let app = EmailApp::new(Broker::shared()).await;
    let pool = app.pool().await;
    let mut ids = Vec::new();
    for change in ["CREATE SCHEMA federation", "DROP SCHEMA federation CASCADE"].repeat(2) {
        execute(&pool, change).await;
        let _server = app.serve().await;
        ids.push(app.send("user").await);
        app.until_status(ids.last().unwrap(), "sent").await;
        assert_eq!(app.stats().await["sent"], ids.len());
    }
    // Tables that an older replica makes at its boot do not hide ours from a running server.
    let _server = app.serve().await;
    execute(&pool, IN_FEDERATION).await;
    assert_eq!(app.get(&format!("email/{}", ids[0])).await["status"], "sent");
}

#[tokio::test]
async fn a_role_with_a_schema_of_its_own_leaves_another_installation_alone() {
    let mut app = EmailApp::new(Broker::shared()).await;
    let pool = app.pool().await;
    load(&pool, "public").await;
    let role =
        r#"CREATE ROLE "Staging" LOGIN PASSWORD 'staging'; CREATE SCHEMA AUTHORIZATION "Staging""#;
    execute(&pool, role).await;
    let url = app.database.url();
    app.set(
        "DATABASE_URL",
        &format!("postgres://Staging:staging@{}", url.split('@').nth(1).unwrap()),
    );
    for sent in [1, 2] {
        let _server = app.serve().await;
        app.until_status(&app.send("user").await, "sent").await;
        assert_eq!(app.stats().await["sent"], sent);
    }
    assert_eq!(schemas_with_emails(&pool).await, ["Staging", "public"]);
}
