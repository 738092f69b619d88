//! The admin API and pages of `vetrix-email`.

use federation_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    browser::Browser,
    email_app::{EmailApp, TOKEN},
};

#[tokio::test]
async fn the_broker_card_goes_through_its_four_states_in_a_browser() {
    let app = EmailApp::new(Broker::shared()).await;
    let (server, browser) = (app.serve().await, Browser::open().await);
    let admin = format!("http://127.0.0.1:{}/admin", app.port);
    let until_card = async |state: &str| {
        let shows = async || {
            browser.go(&admin).await;
            app.assert_no_secret(&browser.source().await.unwrap());
            browser.text("//*[@id='broker']//span").await == state
        };
        until(&format!("the card says {state}"), shows).await;
    };
    browser.go(&admin).await;
    browser.type_into("//input[@name='token']", TOKEN).await;
    browser.press("Sign in").await;
    assert_eq!(browser.text("//*[@id='broker']//h2").await, "Message Queue");
    until_card("Not configured").await;
    assert_eq!(
        app.get("admin/health").await["rabbitmq"],
        json!({"configured": false, "reachable": false, "latency_ms": 0})
    );

    browser.click("//a[.='Settings']").await;
    browser.click("//fieldset[legend='Email Queue']/label[.='Enable event bus']").await;
    browser.click("//button[.='Save']").await;
    assert_eq!(browser.text("//*[@role='status']").await, "Saved.");
    drop(server);
    let _server = app.serve().await;
    until_card("Connected").await;
    assert_eq!(app.get("admin/health").await["rabbitmq"].get("ping_err"), None);
    app.proxy.set(Flow::Refusing);
    until_card("Connecting").await;
    until_card("Degraded").await;
    assert_eq!(
        app.get("admin/health").await["rabbitmq"]["ping_err"],
        "events: amqpBus not connected"
    );
    assert_eq!(
        app.get("status").await["components"][1],
        json!({"label": "Message Queue", "status": "degraded"})
    );
    assert_eq!(app.stats().await["connection_state"], "reconnecting");
}

#[tokio::test]
async fn every_route_but_status_needs_the_token() {
    let app = EmailApp::new(Broker::shared()).await;
    let _server = app.serve().await;
    let url = |path: &str| format!("http://127.0.0.1:{}{path}", app.port);
    for path in [
        "/api/v1/email",
        "/api/v1/admin/health",
        "/api/v1/admin/settings",
        "/api/v1/admin/email/queue/purge",
        "/admin",
    ] {
        for request in [http().get(url(path)), http().post(url(path)).bearer_auth("wrong")] {
            assert_eq!(
                request
                    .header("cookie", "vetrix_session=99999999999.AAAA")
                    .send()
                    .await
                    .unwrap()
                    .status(),
                401
            );
        }
    }
    assert_eq!(http().get(url("/api/v1/status")).send().await.unwrap().status(), 200);
    let form = |path: &str| {
        http().post(url(path)).header("content-type", "application/x-www-form-urlencoded")
    };
    let signed_in = form("/admin/login").body(format!("token={TOKEN}")).send().await.unwrap();
    let cookie = signed_in.headers()["set-cookie"].clone();
    let forged =
        form("/admin/settings").header("cookie", cookie).header("origin", "http://127.0.0.1:1");
    assert_eq!(forged.send().await.unwrap().status(), 401);
    let injection =
        json!({"to": "a@example.org", "subject": "a\r\nBcc: b@example.org", "text": ""});
    assert_eq!(app.call(Method::POST, "email", injection).await.0, 400);
}

#[tokio::test]
async fn an_operator_pauses_resumes_requeues_and_purges() {
    let app = EmailApp::new(Broker::shared()).await;
    let server = app.serve_with(json!({"events.enabled": true})).await;
    let act = async |action: &str| {
        app.call(Method::POST, &format!("admin/email/queue/{action}"), Value::Null).await.1
    };
    act("pause").await;
    app.proxy.cut();
    until("it is back", async || server.log().matches("re-established").count() == 1).await;
    let id = app.send("user").await;
    until("the job waits", async || app.site.count("email.deliveries").await == (1, 0)).await;
    act("resume").await;
    app.until_status(&id, "sent").await;

    let jobs = [json!({}), json!({"delivery_id": uuid::Uuid::nil()}), json!({"delivery_id": id})];
    app.site.write("jobs.json", json!(jobs).to_string());
    app.site.fedctl("publish email.deliveries jobs.json").await.exits(0);
    for line in [
        "vetrix: email consumer parking undecodable message message_id=",
        "vetrix: email consumer parking message with nil delivery id message_id=",
        "vetrix: email consumer claim miss (no-op) delivery_id=",
        "events: parked poison message event=",
    ] {
        server.until_logged(line).await;
    }
    let depths = |stats: Value| {
        json!([stats["dlq_depth"], stats["retry_delayed_depth"], stats["EmailPollerReconcile"]])
    };
    until("the depths are known", async || depths(app.stats().await) == json!([2, 0, 0])).await;
    assert_eq!(act("requeue").await["requeued"], 2);
    app.site.until_ready("email.dlq", 2).await;
    assert_eq!(act("purge").await["purged"], 2);

    drop(server);
    let nonsense = crate::serve(axum::Router::new().fallback(async || "[]")).await;
    for url in ["", "http://127.0.0.1:1", &nonsense] {
        let server = app.site.with("EVENTS_AMQP_MANAGEMENT_URL", url).start("vetrix-email serve");
        server.until_logged("vetrix: listening").await;
        assert_eq!(app.stats().await.get("retry_delayed_depth"), Some(&Value::Null));
    }
}
