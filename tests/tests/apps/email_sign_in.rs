//! Signing in to the admin pages of `vetrix-email`, in a browser.

use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderValue, Method, Uri, header},
};
use federation_tests::*;

use crate::{
    browser::Browser,
    email_app::{EmailApp, TOKEN, sign_in},
};

/// A reverse proxy that rewrites Host, hides referrers, and passes on its own `login`.
async fn proxy_to(upstream: String, login: Option<&'static str>) -> String {
    let forward = async move |method: Method, uri: Uri, mut headers: HeaderMap, body: Bytes| {
        headers.remove(header::HOST);
        headers.extend(login.map(|login| (header::AUTHORIZATION, HeaderValue::from_static(login))));
        let request = http().request(method, format!("{upstream}{uri}"));
        let reply = request.headers(headers).body(body).send().await.unwrap();
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
        (status, headers, reply.bytes().await.unwrap())
    };
    crate::serve(axum::Router::new().fallback(forward)).await
}

#[tokio::test]
async fn buttons_work_behind_a_proxy_that_rewrites_host_or_say_why_not() {
    let app = EmailApp::new(Broker::shared()).await;
    let (_server, browser) = (app.serve().await, Browser::open().await);
    let save_through = async |proxy: &str| {
        browser.go(&format!("{proxy}/admin/settings")).await;
        browser.click("//input[@name='email.broker_retry']").await;
        browser.press("Save").await;
        app.get("admin/settings").await["email.broker_retry"].clone()
    };
    let proxy = proxy_to(app.url(""), None).await;
    browser.go(&format!("{proxy}/admin")).await;
    sign_in(&browser, TOKEN).await;
    assert_eq!(save_through(&proxy).await, true);

    // Another port gets the cookie too, but it is not where the operator signed in.
    let other = proxy_to(app.url(""), Some("Basic cHJveHk6cHJveHk=")).await;
    assert_eq!(save_through(&other).await, true);
    assert_has(&browser.text("//*[@role='alert']").await, "came from another address");
    sign_in(&browser, TOKEN).await;
    assert_eq!(save_through(&other).await, false);
}

#[tokio::test]
async fn signing_in_takes_a_pasted_token_and_returns_to_the_page_that_was_asked_for() {
    let app = EmailApp::new(Broker::shared()).await;
    let (_server, browser) = (app.serve().await, Browser::open().await);
    browser.go(&app.url("/admin/settings")).await;
    sign_in(&browser, "wrong").await;
    assert_eq!(browser.text("//*[@role='alert']").await, "That is not the admin token.");
    sign_in(&browser, &format!("{TOKEN} ")).await;
    assert_eq!(browser.text("//h1").await, "Settings");
    for (path, title) in [("/admin/", "Overview"), ("/admin/settings/", "Settings")] {
        browser.go(&app.url(path)).await;
        assert_eq!(browser.text("//h1").await, title);
    }

    browser.go(&app.url("/admin/login")).await;
    browser.script("document.forms[0].next.value = '//127.0.0.1:1/admin'").await;
    sign_in(&browser, TOKEN).await;
    assert_eq!(browser.current_url().await.unwrap().as_str(), app.url("/admin"));
}

#[tokio::test]
async fn signing_out_ends_the_session_even_for_a_copy_of_its_cookie() {
    let app = EmailApp::new(Broker::shared()).await;
    let _server = app.serve().await;
    let browser = app.browse("/admin").await;
    let cookie = browser.get_named_cookie("vetrix_session").await.unwrap();
    let with_copy = async || {
        let cookie = format!("other=é; vetrix_session={}", cookie.value()).into_bytes();
        http().get(app.url("/admin")).header("cookie", cookie).send().await.unwrap().status()
    };
    assert_eq!(with_copy().await, 200);
    browser.press("Sign out").await;
    assert_eq!(browser.text("//*[@role='status']").await, "You are signed out.");
    browser.go(&app.url("/admin")).await;
    assert_eq!(browser.text("//h1").await, "Sign in");
    assert_eq!(with_copy().await, 401);
    sign_in(&browser, TOKEN).await;
    assert_eq!(browser.text("//h1").await, "Overview");
}
