//! The overview page of `vetrix-email`, in a browser.

use fantoccini::key::Key;
use federation_tests::*;
use serde_json::json;

use crate::{
    browser::Browser,
    email_app::{EmailApp, TOKEN, sign_in},
};

const NOTICE: &str = "//*[@role='status']";

async fn serve_with_bus() -> (EmailApp, Process) {
    let app = EmailApp::new(Broker::shared()).await;
    let settings = json!({"events.enabled": true, "email.reconcile_poll_interval": "200ms"});
    let server = app.serve_with(settings).await;
    (app, server)
}

/// Waits, without reloading, until the page shows this figure.
async fn until_figure(browser: &Browser, name: &str, figure: u32) {
    browser.element(&format!("//div[dt='{name}' and dd='{figure}']")).await;
}

#[tokio::test]
async fn the_overview_stays_current_and_keeps_the_focus_and_any_error() {
    let (app, server) = serve_with_bus().await;
    app.site.inject("email.dlq", [(b"from nowhere".to_vec(), <_>::default())]).await;
    let browser = app.browse("/admin").await;
    browser.press("Requeue parked jobs").await;
    let focused = async || browser.active_element().await.unwrap();
    until("Tab reaches the button", async || {
        focused().await.send_keys(&Key::Tab).await.unwrap();
        focused().await.text().await.unwrap() == "Requeue parked jobs"
    })
    .await;
    let button = focused().await.element_id();

    app.send("user").await;
    app.park(1, 2).await;
    until_figure(&browser, "Sent", 1).await;
    until_figure(&browser, "Parked jobs", 2).await;
    assert_eq!(focused().await.element_id(), button);
    let error = browser.text("//*[@role='alert']").await;
    assert_has(&error, "Requeued 0 parked jobs and kept 1");
    assert_has(&error, "it does not say where it failed");

    let reloads = "return document.querySelector('meta[http-equiv=refresh]') != null";
    assert_eq!(browser.script(reloads).await, false);
    browser.press("Purge…").await;
    assert_eq!(browser.script(reloads).await, false);
    assert_eq!(browser.script("return document.scripts.length").await, 0);

    browser.press("Cancel").await;
    drop(server);
    until("it says so", async || browser.text("//main").await.contains("out of date")).await;
}

#[tokio::test]
async fn requeue_and_purge_give_their_counts_and_purge_deletes_only_the_jobs_it_named() {
    let (app, _server) = serve_with_bus().await;
    app.park(3, 3).await;
    let browser = app.browse("/admin").await;
    browser.press("Requeue parked jobs").await;
    assert_eq!(browser.text(NOTICE).await, "Requeued 3 parked jobs and kept 0.");
    app.site.until_ready("email.dlq", 3).await;
    let twin = || [(b"the same bytes".to_vec(), <_>::default())];
    app.site.inject("email.dlq", twin()).await;

    browser.refresh().await.unwrap();
    assert!(!browser.text("//main").await.contains("Requeued"));
    browser.press("Purge…").await;
    assert_eq!(browser.text("//h2").await, "Delete 4 parked jobs for good?");
    let named = browser.text("//li//code").await;
    app.site.inject("email.dlq", twin()).await;
    app.park(19, 24).await;
    browser.press("Delete 4 parked jobs").await;
    assert_eq!(browser.text(NOTICE).await, "Deleted 4 parked jobs and kept 20.");
    let left = app.site.fedctl("dlq export email").await.exits(0).stdout;
    assert!(!left.contains(&named));
    app.site.until_ready("email.dlq", 20).await;
}

#[tokio::test]
async fn the_overview_and_the_status_say_when_and_why_email_cannot_go_out() {
    let (mut app, _server) = serve_with_bus().await;
    let browser = app.browse("/admin").await;
    app.smtp.kill();
    let id = app.send("a").await;
    app.send("b").await;
    app.send("c").await;
    app.until_error(&id, "Connection refused").await;
    let status = app.get("status").await;
    assert_eq!(status["status"], "degraded");
    assert_eq!(status["components"][2], json!({"label": "Outgoing Email", "status": "degraded"}));
    assert!(!status.to_string().contains("127.0.0.1"));
    let alert = browser.text("//*[@role='alert']").await;
    assert!(alert.contains("Email cannot go out") && alert.contains("refused"), "{alert}");

    app.restart_smtp("").await;
    until_figure(&browser, "Sent", 3).await;
    assert!(!browser.text("//main").await.contains("cannot go out"));
    assert_eq!(app.get("status").await["status"], "operational");
}

#[tokio::test]
async fn a_failed_email_shows_its_cause_and_can_be_resent() {
    let app = EmailApp::new(Broker::shared()).await;
    let _server = app.serve().await;
    app.site.write("smtp-DATA", "554 <b>spam</b>");
    for name in ["a", "b", "c"] {
        app.until_status(&app.send(name).await, "failed").await;
    }
    app.site.write("smtp-DATA", "");
    let browser = app.browse("/admin").await;
    assert_has(&browser.text("//li[contains(., 'c@example.org')]").await, "<b>spam</b>");
    browser.press("Resend").await;
    assert_eq!(browser.text(NOTICE).await, "Queued 1 failed email to be sent again.");
    browser.press("Resend all failed").await;
    assert_eq!(browser.text(NOTICE).await, "Queued 2 failed emails to be sent again.");
    until_figure(&browser, "Sent", 3).await;
}

#[tokio::test]
async fn a_pause_is_plain_to_see_and_a_double_click_leaves_it_paused() {
    let (app, _server) = serve_with_bus().await;
    let browser = app.browse("/admin").await;
    let state = "//*[@id='broker']//span";
    let colour = async || browser.element(state).await.css_value("color").await.unwrap();
    let green = colour().await;
    let pause = browser.element("//button[.='Pause consumer']").await;
    let (x, y, width, height) = pause.rectangle().await.unwrap();
    let centre = ((x + width / 2.0).round(), (y + height / 2.0).round());

    browser.click_at(centre, 2).await;
    browser.element("//*[@id='broker'][contains(., 'is paused')]").await;
    // A slow second click lands on the page that the first one loaded.
    browser.click_at(centre, 1).await;
    browser.refresh().await.unwrap();
    assert_eq!(app.stats().await["paused"], true);
    let card = browser.text("//*[@id='broker']").await;
    assert!(card.contains("Paused") && card.contains("The poller still sends"), "{card}");
    assert_eq!(browser.text(state).await, "Connected");
    assert_ne!(colour().await, green);

    browser.press("Resume consumer").await;
    assert_eq!((&app.stats().await["paused"], colour().await), (&json!(false), green));
}

#[tokio::test]
async fn on_a_phone_every_control_fits_a_thumb_and_no_page_scrolls_sideways() {
    let (app, _server) = serve_with_bus().await;
    app.park(1, 1).await;
    app.site.write("smtp-DATA", format!("554 {}", "x".repeat(200)));
    app.until_status(&app.send(&"a".repeat(60)).await, "failed").await;
    let browser = Browser::open_as_phone().await;
    // A checkbox is hit through its label. 44 px is the target size of WCAG 2.5.5.
    let faults = "
        const controls = [...document.querySelectorAll('a, button, input:not([type=hidden])')];
        const box = control => (control.closest('label') ?? control).getBoundingClientRect();
        const small = controls.filter(it => Math.min(box(it).width, box(it).height) < 44);
        return [small.map(it => it.outerHTML), document.documentElement.scrollWidth]";
    browser.go(&app.url("/admin")).await;
    assert_eq!(browser.script(faults).await, json!([[], 360]));
    sign_in(&browser, TOKEN).await;
    for path in ["/admin", "/admin/settings", "/admin/purge"] {
        browser.go(&app.url(path)).await;
        assert_eq!(browser.script(faults).await, json!([[], 360]), "{path}");
    }
}
