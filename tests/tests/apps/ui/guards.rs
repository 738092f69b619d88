//! Who may see and do what: the token, `--read-only`, `--hide-payloads`, origins and limits.

use std::{fs, path::Path};

use federation_tests::*;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::json;

use super::{Ui, tab::Tab};
use crate::batch_site::{BatchSite, result};

/// The routes in the source that take `method`, so that a new one is tested too.
fn routes(method: &str) -> Vec<String> {
    fn source(path: &Path) -> String {
        match fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
            Err(_) => fs::read_to_string(path).unwrap(),
        }
    }
    let source = source(&project_file("federation-cli/src/web/pages"));
    let calls = source.split(".route(\"").skip(1).map(|rest| rest.lines().next().unwrap());
    let paths = calls.filter(|call| call.contains(&format!("{method}(")));
    let paths = paths.map(|call| call.split('"').next().unwrap().replace(['{', '}'], ""));
    paths.filter(|path| !path.starts_with("/sign-")).collect()
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn no_route_opens_without_the_token_and_none_acts_when_read_only() {
    let it = BatchSite::new().await;
    it.submit([Act::Succeed], "").await;
    let ui = Ui::start(&it.site, "--read-only").await;
    assert_eq!(status(ui.anonymous(Method::GET, "/healthz")).await, 200);
    let (reads, actions) = (routes("get"), routes("post"));
    assert!(reads.len() >= 20 && actions.len() >= 15, "{reads:?} {actions:?}");
    for path in reads {
        assert_eq!(status(ui.anonymous(Method::GET, &path)).await, 303, "{path}");
        let guess = ui.anonymous(Method::GET, &format!("/api/v1{path}")).bearer_auth("a guess");
        assert_eq!(status(guess).await, 401, "{path}");
    }
    for path in actions.into_iter().chain(["/batches/b/cancel".into()]) {
        for path in [format!("/api/v1{path}"), path] {
            assert_eq!(status(ui.anonymous(Method::POST, &path)).await, 401, "{path}");
            let answer = ui.request(Method::POST, &path).send().await.unwrap();
            assert_eq!(answer.status(), StatusCode::FORBIDDEN, "{path}");
            assert_has(&answer.text().await.unwrap(), "read-only, so nothing was changed");
        }
    }
    assert_eq!(it.status().await["pending"], 1);
    for route in ["batches/b", "queues"] {
        ui.get(route).await;
    }
    for path in ["/", "/batches/b", "/queues", "/queues/drill.jobs"] {
        let html = ui.html(path).await;
        assert_has(&html, "drill.jobs");
        // The one form that posts is the one that signs out.
        assert_eq!(html.matches("method=\"post\"").count(), 1, "{path}");
        assert!(!html.contains("data-dialog"), "{path}");
    }
    let open = it.site.fedctl("ui --listen 0.0.0.0:0").await.exits(1);
    assert_has(&open.stderr, "set FEDERATION_UI_TOKEN");
}

#[tokio::test]
async fn foreign_origins_foreign_hosts_and_large_bodies_are_refused() {
    let site = Site::new().await;
    let ui = Ui::start(&site, "--allow-host ops.test").await;
    let act = || ui.request(Method::POST, "/api/v1/dead/drill/read");
    for (name, value, expected) in [
        ("origin", &*ui.url(""), 200),
        ("origin", "https://ops.test", 200),
        ("origin", "https://other.test", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "cross-site", 403),
        ("sec-fetch-site", "same-site", 403),
        ("host", "ops.test", 200),
        ("host", "localhost:1", 200),
        ("host", "other.test", 403),
        ("host", "127.0.0.1.other.test", 403),
    ] {
        assert_eq!(status(act().header(name, value)).await, expected, "{name}: {value}");
    }
    let from_afar = |mode| {
        let request = ui.request(Method::GET, "/queues").header("sec-fetch-site", "cross-site");
        status(request.header("sec-fetch-mode", mode))
    };
    assert_eq!((from_afar("navigate").await, from_afar("cors").await), (200, 403));

    // One byte too many, so that the server has read it all before it answers and closes.
    assert_eq!(status(act().body(vec![b' '; (2 << 20) + 1])).await, 413);
    assert_eq!(status(ui.anonymous(Method::POST, "/sign-in").body(vec![b' '; 8193])).await, 413);
    for path in ["workers?state=%3Cb%3E", "queues/a%20b", "queues/drill.jobs/history?period=1y"] {
        assert_eq!(ui.try_get(path).await.0, StatusCode::BAD_REQUEST, "{path}");
    }
    assert_has(&ui.html("/workers?state=%3Cb%3E").await, "&lt;b&gt;");

    let sign_in = format!("/sign-in?token={}&next=//other.test", ui.token);
    let answer = ui.anonymous(Method::GET, &sign_in).header("x-forwarded-proto", "https");
    let answer = answer.send().await.unwrap();
    let header = |name| answer.headers()[name].to_str().unwrap();
    assert_eq!(header("location"), "/");
    assert_has(header("set-cookie"), "; HttpOnly; SameSite=Lax; Secure");
    assert_has(header("content-security-policy"), "default-src 'none'");
    let cookie = header("set-cookie").split(';').next().unwrap();
    let with = |cookie| status(ui.anonymous(Method::GET, "/queues").header("cookie", cookie));
    assert_eq!(with(cookie.to_owned()).await, 200);
    assert_eq!(with(cookie.replacen('=', "=A", 1)).await, 303);
}

#[tokio::test]
async fn hidden_payloads_are_in_no_page_and_no_answer() {
    const SECRET: &str = "patient-4711";
    let it = BatchSite::new().await;
    let _worker = it.work(1);
    let keyed = Act::KeyedFollowUp(SECRET.into(), result(SECRET).into());
    it.submit([Act::Reject(SECRET.into()), keyed], "").await;
    it.wait(1).await;
    let add = format!("schedule add nightly {QUEUE} --cron @yearly --payload \"{SECRET}\"");
    it.site.fedctl(&add).await.exits(0);
    it.site.publish_all(vec![Act::UnavailableUntilFlag(SECRET.into()); 3]).await;
    let worker = it.site.until_workers(&["holding"]).await[0]["id"].take();

    let jobs = it.site.journal.lines(Mark::Started).into_iter().take(3);
    let mut paths: Vec<_> = jobs.map(|line| format!("jobs/{}", line.id)).collect();
    paths.push(format!("workers/{}", worker.as_str().unwrap()));
    let others = "overview batches batches/b queues queues/drill.jobs workers schedules \
                  schedules/nightly dead dead/drill";
    paths.extend(others.split_whitespace().map(str::to_owned));
    let (open, hiding) =
        tokio::join!(Ui::start(&it.site, ""), Ui::start(&it.site, "--hide-payloads"));
    for path in paths {
        // Without the flag the secret is there, and while the worker holds it can be hidden.
        let has = async |ui: &Ui, text| ui.get(&path).await.to_string().contains(text);
        until(&format!("{path} has the secret"), async || has(&open, SECRET).await).await;
        until(&format!("{path} hides it"), async || has(&hiding, "[hidden]").await).await;
        assert!(!has(&hiding, SECRET).await, "the API's {path}");
        assert!(!hiding.html(&format!("/{path}")).await.contains(SECRET), "{path}");
    }
    for path in ["/api/v1/doctor", "/doctor", "/activity"] {
        assert!(!hiding.html(path).await.contains(SECRET), "{path}");
    }
}

#[tokio::test]
async fn a_viewer_signs_in_acts_and_signs_out_under_a_base_path() {
    let it = BatchSite::new().await;
    it.submit([Act::Succeed], "").await;
    let ui = Ui::start(&it.site, "--base-path /ops/fed").await;
    let outside = http().get(ui.url("").replace("/ops/fed", "/api/v1/queues"));
    assert_eq!(status(outside.bearer_auth(&ui.token)).await, 404);

    let tab = Tab::open(&ui.url("")).await;
    tab.visit("/batches/b").await;
    tab.type_into("//input[@name='token']", "a guess").await;
    tab.follow("Sign in").await;
    tab.until_shows("That is not this dashboard's token").await;
    tab.check("sign-in").await;
    tab.type_into("//input[@name='token']", &ui.token).await;
    tab.type_into("//input[@name='name']", "on call").await;
    tab.follow("Sign in").await;
    assert_has(&tab.act("Pause").await, "Paused batch b");
    tab.visit("").await;
    assert_has(&tab.act("Resume b").await, "Resumed batch b");
    assert_eq!(ui.get("activity").await[0]["actor"], "on call (dashboard@127.0.0.1)");

    let strays = "return [...document.querySelectorAll('[href], [src], [action]')]
        .map(it => it.href ?? it.src ?? it.action).filter(it => !it.includes('/ops/fed/'))";
    for path in [
        "/",
        "/batches/b",
        "/jobs",
        "/limits",
        "/schedules",
        "/queues/drill.jobs",
        "/workers",
        "/activity",
    ] {
        tab.visit(path).await;
        assert_eq!(tab.script(strays).await, json!([]), "{path}");
    }
    tab.follow("Sign out").await;
    tab.visit("/batches").await;
    tab.until_shows("Use the link that fedctl ui printed").await;
}

#[tokio::test]
async fn a_runs_log_is_text_on_its_page_and_is_hidden_with_the_payloads() {
    let it = crate::shell_site::ShellSite::new().await;
    let id = it.enqueue("'1'").await;
    let _worker = it.work(QUEUE, "echo '<b>patient-4711</b>'; exit 65");
    it.until_count("state = 'dead'", 1).await;
    let (open, hiding) =
        tokio::join!(Ui::start(&it.site, ""), Ui::start(&it.site, "--hide-payloads"));
    let path = format!("jobs/{id}");
    assert_has(open.get(&path).await["logs"][0]["log"].as_str().unwrap(), "<b>patient-4711");
    assert_has(&open.html(&format!("/{path}")).await, "&lt;b&gt;patient-4711");
    assert_eq!(hiding.get(&path).await["logs"][0]["log"], "[hidden]");
    assert!(!hiding.html(&format!("/{path}")).await.contains("patient"));
}
