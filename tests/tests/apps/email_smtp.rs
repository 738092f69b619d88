//! How `vetrix-email` talks to an SMTP server.

use federation_tests::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::email_app::EmailApp;

fn poll_often() -> Value {
    json!({"email.reconcile_poll_interval": "200ms"})
}

/// Writes a private CA, and a certificate from it that is valid for 127.0.0.1 alone.
fn make_certificates(site: &Site) {
    let certificates = Certificates::generate();
    certificates
        .sign("-subj /CN=smtp -keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1");
    for name in ["ca.pem", "cert.pem", "key.pem"] {
        std::fs::copy(certificates.path(name), site.path(name)).unwrap();
    }
}

#[tokio::test]
async fn email_goes_over_starttls_or_implicit_tls_with_a_login_once_the_ca_is_trusted() {
    let mut app = EmailApp::new(Broker::shared()).await;
    make_certificates(&app.site);
    for (mode, scheme, query) in [("starttls", "smtp", "?tls=required"), ("tls", "smtps", "")] {
        app.restart_smtp(mode).await;
        let url = |host| format!("{scheme}://vetrix@{host}:{}{query}", app.smtp_port);
        let untrusting = app.site.with("SMTP_URL", &url("127.0.0.1"));
        let trusting = untrusting.with("SSL_CERT_FILE", "ca.pem");
        let mut id = None;
        for (site, cause) in [
            (&untrusting, "UnknownIssuer"),
            (&trusting.with("SMTP_URL", &url("localhost")), "not valid for name"),
            (&trusting.with("SMTP_PASSWORD", "wrong"), "(535)"),
        ] {
            let server = site.start("vetrix-email serve");
            server.until_logged("vetrix: listening").await;
            if id.is_none() {
                id = Some(app.send("user").await);
            }
            app.until_error(id.as_ref().unwrap(), cause).await;
            server.terminate();
            app.assert_no_secret(&server.ended().await.exits(0).stderr);
        }
        let server = trusting.start("vetrix-email serve");
        server.until_logged("vetrix: listening").await;
        assert_eq!(app.until_status(&id.unwrap(), "sent").await, 1);
        let [email] = &app.mailbox()[..] else { panic!("not exactly one email") };
        assert_eq!(json!([email["encrypted"], email["logged_in"]]), json!([true, true]), "{mode}");
    }
}

#[tokio::test]
async fn nothing_is_sent_in_the_clear_when_tls_is_required_and_not_offered() {
    let mut app = EmailApp::new(Broker::shared()).await;
    app.set("SMTP_URL", &format!("smtp://vetrix@127.0.0.1:{}?tls=required", app.smtp_port));
    let _server = app.serve().await;
    let row = app.until_error(&app.send("user").await, "STARTTLS is not supported").await;
    assert_eq!((&row["attempts"], app.mailbox().len()), (&json!(0), 0));
}

#[tokio::test]
async fn a_fault_of_the_account_holds_the_queue_and_spends_no_attempt() {
    for bus in [false, true] {
        let app = EmailApp::new(Broker::shared()).await;
        let _server = app.serve_with(json!({"events.enabled": bus})).await;
        app.change_settings(poll_often()).await;
        for (command, reply) in [
            ("DATA", "550 5.4.5 over the daily quota"),
            ("MAIL", "550 not a sender of ours"),
            ("RCPT", "553 5.7.1 <noreply@example.org>: Sender address rejected"),
            ("DATA", "454 throttled"),
        ] {
            let file = format!("smtp-{command}");
            app.site.write(&file, reply);
            let ids = [app.send("a").await, app.send("b").await, app.send("c").await];
            assert_eq!(app.until_error(&ids[0], &reply[4..]).await["attempts"], 0, "{reply}");
            until("it shows", async || {
                app.stats().await["outage"].to_string().contains(&reply[4..])
            })
            .await;
            app.site.write(&file, "");
            for id in ids {
                assert_eq!(app.until_status(&id, "sent").await, 1, "{reply}");
            }
        }
        assert_eq!((app.mailbox().len(), &app.stats().await["outage"]), (12, &Value::Null));
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_or_says_nothing_before_its_greeting_holds_the_queue() {
    let mut app = EmailApp::new(Broker::shared()).await;
    let proxy = Proxy::to(app.smtp_port);
    app.set("SMTP_URL", &format!("smtp://127.0.0.1:{}", proxy.port));
    app.site.write("app.toml", "degraded_after = '500ms'\nmax_attempts = 1");
    let _server = app.serve_with(poll_often()).await;
    proxy.set(Flow::Refusing);
    let id = app.send("user").await;
    assert_eq!(app.until_error(&id, "").await["attempts"], 0);
    proxy.set(Flow::Silent);
    app.until_error(&id, "has not answered yet").await;
    assert_eq!(app.get("status").await["status"], "degraded");
    proxy.set(Flow::Open);
    assert_eq!(app.until_status(&id, "sent").await, 1);
}

#[tokio::test]
async fn failed_emails_can_be_sent_again_one_by_one_or_all_together() {
    let app = EmailApp::new(Broker::shared()).await;
    let _server = app.serve_with(json!({"email.reconcile_poll_interval": "1h"})).await;
    app.site.write("smtp-DATA", "554 5.7.1 looks like spam");
    let ids = [app.send("a").await, app.send("b").await, app.send("c").await];
    until("all have failed", async || app.stats().await["failed"] == 3).await;
    app.site.write("smtp-DATA", "");
    let post = async |path: &str| app.call(Method::POST, path, Value::Null).await;

    let resend_first = format!("email/{}/resend", ids[0]);
    assert_eq!(post(&resend_first).await.0, 202);
    assert_eq!(app.until_status(&ids[0], "sent").await, 1);
    assert_eq!(post(&resend_first).await.0, 409);
    assert_eq!(post(&format!("email/{}/resend", uuid::Uuid::nil())).await.0, 404);
    assert_eq!(post("admin/email/queue/resend").await.1, json!({"resent": 2}));
    until("all are sent", async || app.stats().await["sent"] == 3).await;
    assert_eq!(app.mailbox().len(), 3);
}

#[tokio::test]
async fn a_slow_reply_to_the_final_dot_outlasts_the_claim_and_delays_no_other_email() {
    let app = EmailApp::new(Broker::shared()).await;
    app.site.write("app.toml", "claim_timeout = '3s'\nfirst_backoff = '100ms'");
    let _server = app.serve_with(poll_often()).await;
    // These rows are left to the poller, which takes the slow one first.
    let insert = r#"INSERT INTO email_deliveries (id, recipient, content, next_retry_at)
        SELECT md5(name)::uuid, name || '@example.org', '{"subject": "s", "text": "t"}', now() - age
        FROM (VALUES ('slow', interval '2 s'), ('user', interval '1 s')) AS emails (name, age)"#;
    sqlx::query(insert).execute(&app.pool().await).await.unwrap();
    // The poller moves on after 5 s, by when an unrenewed claim would have expired.
    until("the other is sent", async || app.stats().await["sent"] == 1).await;
    app.until_status(&app.send("later").await, "sent").await;
    app.site.write("smtp-go", "");
    until("the slow one is sent", async || app.stats().await["sent"] == 3).await;
    assert_eq!(app.mailbox().len(), 3);
}

#[tokio::test]
async fn a_reply_that_never_comes_costs_an_attempt_after_smtp_timeout() {
    let app = EmailApp::new(Broker::shared()).await;
    app.site.write("app.toml", "smtp_timeout = '3s'\nfirst_backoff = '1h'");
    let _server = app.serve_with(poll_often()).await;
    let cause = "did not answer within 3s (at the end of the message)";
    let row = app.until_error(&app.send("hang").await, cause).await;
    assert_eq!(json!([row["status"], row["attempts"]]), json!(["queued", 1]));
}

#[tokio::test]
async fn the_greeting_names_this_host_and_not_a_loopback_address() {
    let app = EmailApp::new(Broker::shared()).await;
    for toml in ["", "smtp_hello_name = 'out.example.com'"] {
        app.site.write("app.toml", toml);
        let _server = app.serve().await;
        app.until_status(&app.send("user").await, "sent").await;
        let hello = app.mailbox().last().unwrap()["hello"].as_str().unwrap().to_owned();
        assert!(hello.contains('.') && !hello.starts_with('['), "{hello}");
        assert!(toml.is_empty() || hello == "out.example.com", "{hello}");
    }
}

#[tokio::test]
async fn international_domains_go_as_punycode_and_only_a_local_part_needs_smtputf8() {
    let mut app = EmailApp::new(Broker::shared()).await;
    app.site.write("app.toml", "from = 'Büro <post@müller.example>'");
    let _server = app.serve().await;
    for address in ["pat@bücher.example", "Zoë <pat@BÜCHER.example>"] {
        let id = app.send_to(address).await;
        until("it has ended", async || app.get(&format!("email/{id}")).await["attempts"] == 1)
            .await;
        let email = app.mailbox().pop().expect("nothing was sent");
        assert_eq!(email["to"], json!(["pat@xn--bcher-kva.example"]));
        assert_eq!(email["from"], "post@xn--mller-kva.example");
        assert_eq!(email["id"], format!("<{id}@xn--mller-kva.example>"));
        assert_has(email["to_header"].as_str().unwrap(), "pat@xn--bcher-kva.example");
    }
    let id = app.send_to("zoë@bücher.example").await;
    assert_eq!(app.until_error(&id, "the SMTP server lacks SMTPUTF8").await["status"], "failed");
    app.restart_smtp("smtputf8").await;
    app.until_status(&app.send_to("zoë@bücher.example").await, "sent").await;
    assert_eq!(app.mailbox()[0]["to"], json!(["zoë@xn--bcher-kva.example"]));
}
