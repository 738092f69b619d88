//! The settings page of `vetrix-email`, in a browser.

use federation_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{browser::Browser, email_app::EmailApp};

const BUS: &str = "//input[@name='events.enabled']";
const RETRY: &str = "//input[@name='email.broker_retry']";
const INTERVAL: &str = "//input[@name='email.reconcile_poll_interval']";
const ALERT: &str = "//*[@role='alert']";

/// The bus, retry and interval settings, as they are stored.
async fn stored(app: &EmailApp) -> Value {
    let all = app.get("admin/settings").await;
    json!([all["events.enabled"], all["email.broker_retry"], all["email.reconcile_poll_interval"]])
}

/// The same three, as the form has them.
async fn in_form(browser: &Browser) -> Value {
    let is_ticked = async |xpath| browser.element(xpath).await.is_selected().await.unwrap();
    let interval = browser.element(INTERVAL).await.prop("value").await.unwrap();
    json!([is_ticked(BUS).await, is_ticked(RETRY).await, interval])
}

async fn save_interval(browser: &Browser, text: &str) {
    browser.type_into(INTERVAL, text).await;
    browser.press("Save").await;
}

#[tokio::test]
async fn a_refused_save_names_the_field_and_keeps_what_was_entered() {
    let app = EmailApp::new(Broker::shared()).await;
    let _server = app.serve().await;
    let browser = app.browse("/admin/settings").await;
    browser.click(RETRY).await;
    for text in ["5 secnds", "\"><b>5"] {
        save_interval(&browser, text).await;
        assert_has(&browser.text(ALERT).await, "Poll interval");
        assert_eq!(in_form(&browser).await, json!([false, true, text]));
    }
    save_interval(&browser, &app.site.full_url()).await;
    app.assert_no_secret(&browser.source().await.unwrap());
    assert_eq!(stored(&app).await, json!([false, false, null]));
    save_interval(&browser, "5 seconds").await;
    assert_eq!(stored(&app).await, json!([false, true, "5 seconds"]));
}

#[tokio::test]
async fn turning_the_bus_on_says_to_restart_or_that_the_variable_is_missing() {
    let mut app = EmailApp::new(Broker::shared()).await;
    let server = app.serve().await;
    let browser = app.browse("/admin/settings").await;
    let toggle_bus = async || {
        browser.click(BUS).await;
        browser.press("Save").await;
        browser.text("//main").await
    };
    assert_has(&toggle_bus().await, "Restart to apply");

    drop(server);
    let server = app.serve().await;
    browser.refresh().await.unwrap();
    assert!(!browser.text("//main").await.contains("Restart"));
    assert_has(&toggle_bus().await, "Restart to apply. Until then, this server keeps the bus on");

    drop(server);
    app.set("EVENTS_AMQP_URL", "");
    let _server = app.serve().await;
    let page = toggle_bus().await;
    assert!(page.contains("EVENTS_AMQP_URL is missing") && !page.contains("Restart to"), "{page}");
}

#[tokio::test]
async fn newer_settings_survive_a_reload_going_back_and_a_save_from_an_older_tab() {
    let app = EmailApp::new(Broker::shared()).await;
    let _server = app.serve().await;
    let browser = app.browse("/admin/settings").await;
    let set_elsewhere = async |bus: bool, interval: &str| {
        let settings = json!({"events.enabled": bus, "email.reconcile_poll_interval": interval});
        app.change_settings(settings).await;
    };
    save_interval(&browser, "10s").await;
    set_elsewhere(true, "20s").await;
    browser.refresh().await.unwrap();
    assert_eq!(stored(&app).await, json!([true, false, "20s"]));
    assert_eq!(in_form(&browser).await, json!([true, false, "20s"]));

    save_interval(&browser, "30s").await;
    browser.press("Overview").await;
    set_elsewhere(false, "40s").await;
    browser.back().await.unwrap();
    browser.back().await.unwrap();
    assert_eq!(stored(&app).await, json!([false, false, "40s"]));

    // The page is now older than the settings, and only its own edit is written.
    browser.refresh().await.unwrap();
    set_elsewhere(true, "50s").await;
    browser.click(RETRY).await;
    browser.press("Save").await;
    assert_eq!(stored(&app).await, json!([true, true, "50s"]));

    set_elsewhere(false, "1m").await;
    save_interval(&browser, "2m").await;
    assert_has(&browser.text(ALERT).await, "“Poll interval” was changed to 1m");
    assert_eq!(stored(&app).await, json!([false, true, "1m"]));
    browser.press("Save").await;
    assert_eq!(stored(&app).await, json!([false, true, "2m"]));
}

#[tokio::test]
async fn without_postgres_the_pages_show_an_error_and_keep_what_was_entered() {
    let mut app = EmailApp::new(Broker::shared()).await;
    let _server = app.serve().await;
    let browser = app.browse("/admin/settings").await;
    app.database.stop();
    save_interval(&browser, "7s").await;
    assert_eq!(browser.title().await.unwrap(), "Settings · Vetrix");
    assert_has(&browser.text(ALERT).await, "the database is unavailable");
    assert_eq!(in_form(&browser).await, json!([false, false, "7s"]));
    for (link, title) in [("Settings", "Settings · Vetrix"), ("Overview", "Overview · Vetrix")] {
        browser.press(link).await;
        assert_eq!(browser.title().await.unwrap(), title);
        assert_has(&browser.text(ALERT).await, "the database is unavailable");
    }
}

#[tokio::test]
async fn a_shorter_interval_also_applies_to_an_email_that_is_already_queued() {
    let app = EmailApp::new(Broker::shared()).await;
    let _server = app.serve_with(json!({"events.enabled": true})).await;
    let browser = app.browse("/admin/settings").await;
    // With the consumer paused, only the poller can send it.
    app.call(Method::POST, "admin/email/queue/pause", Value::Null).await;
    save_interval(&browser, "1h").await;
    let id = app.send("user").await;
    app.site.until_ready("email.deliveries", 1).await;
    save_interval(&browser, "1s").await;
    app.until_status(&id, "sent").await;
}
