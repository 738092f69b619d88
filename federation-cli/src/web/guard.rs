//! The one place that decides whether a request is served. No handler checks any of this.

use std::{sync::Arc, time::Duration};

use std::net::SocketAddr;

use axum::{
    body::{Body, to_bytes},
    extract::ConnectInfo,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use serde_json::json;
use tokio::time::timeout;

use super::{
    app::App,
    failure::Failure,
    links::encode,
    options::Access,
    origin::{check_host, check_origin, header_text},
    page::Page,
    session::{Cookies, Session},
    view::{Door, View},
};
use crate::ops::activity::Actor;

const API: &str = "/api/v1";
pub const MAX_BODY_BYTES: usize = 2 * 1024 * 1024;
const MAX_ANONYMOUS_BODY_BYTES: usize = 8 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(20);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// What a request asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    /// To sign in or out, or to load what the sign-in page needs.
    Enter,
    Read,
    Act,
}

impl Intent {
    fn of(request: &Request) -> Self {
        match (request.method(), request.uri().path()) {
            (_, "/sign-in" | "/sign-out") => Self::Enter,
            (&Method::GET | &Method::HEAD, path) if path.starts_with("/assets/") => Self::Enter,
            (&Method::GET | &Method::HEAD, _) => Self::Read,
            _ => Self::Act,
        }
    }
}

pub async fn guard(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let is_ours = strip_base_path(&app, &mut request);
    let mut response = if request.uri().path() == "/healthz" && request.method().is_safe() {
        "ok\n".into_response()
    } else {
        let is_reading = request.method().is_safe();
        let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|it| it.0);
        let view = identify(app, request.uri().clone(), request.headers().clone(), peer).await;
        let answer = match is_ours {
            true => admit(&view, request, next).await,
            false => Err(Failure::not_found("there is no such page")),
        };
        answer.and_then(Failure::lift).unwrap_or_else(|failure| view.fail(&failure, is_reading))
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Returns whether the request was under the base path.
fn strip_base_path(app: &App, request: &mut Request) -> bool {
    let target = request.uri().path_and_query().map_or("", |it| it.as_str());
    let inner = app.options.base_path.strip(target).and_then(|it| it.parse().ok());
    inner.map(|uri| *request.uri_mut() = uri).is_some()
}

async fn identify(app: Arc<App>, uri: Uri, headers: HeaderMap, peer: Option<SocketAddr>) -> View {
    let options = &app.options;
    let door = match uri.path().strip_prefix(API) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => Door::Api,
        _ if headers.contains_key("x-refresh") => Door::Refresh,
        _ => Door::Page,
    };
    // A proxy in front may send a token of its own.
    let has_token = bearer(&headers).is_some_and(|token| options.token.matches(token));
    let session = Cookies { options, headers: &headers }.get::<Session>().filter(|_| !has_token);
    let name = match session {
        Some(session) if app.sign_outs.is_open(&session).await => Some(session.name),
        _ => has_token.then_some(None),
    };
    let way = if door == Door::Api { "api" } else { "dashboard" };
    let actor = name.zip(peer).map(|(name, peer)| Actor::remote(name.as_deref(), way, peer.ip()));
    View::new(app, door, actor, uri, headers)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

async fn admit(view: &View, request: Request, next: Next) -> Result<Response, Failure> {
    let (options, intent) = (&view.app().options, Intent::of(&request));
    check_host(options, request.headers())?;
    check_origin(options, request.method(), request.headers())?;
    if intent != Intent::Enter && !view.is_signed_in() {
        return ask_to_sign_in(view, intent, &request);
    }
    if intent == Intent::Act && options.access == Access::ReadOnly {
        let text = "this dashboard is read-only, so nothing was changed";
        return Err(Failure::new(StatusCode::FORBIDDEN, text));
    }
    let limit = if view.is_signed_in() { MAX_BODY_BYTES } else { MAX_ANONYMOUS_BODY_BYTES };
    let mut request = with_whole_body(request, limit).await?;
    request.extensions_mut().insert(view.clone());
    let app = view.app().clone();
    // A task of its own, so that a closed tab cannot leave an action half done.
    let answering = tokio::spawn(timeout(ANSWER_TIMEOUT, async move {
        let response = next.run(request).await;
        if intent == Intent::Act {
            app.readings.expire();
        }
        response
    }));
    match answering.await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(_)) => {
            let text = format!(
                "the servers did not answer within {ANSWER_TIMEOUT:?}; an action may have taken effect"
            );
            Err(Failure::new(StatusCode::GATEWAY_TIMEOUT, text))
        }
        Err(error) => Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

fn ask_to_sign_in(view: &View, intent: Intent, request: &Request) -> Result<Response, Failure> {
    if view.door() == Door::Page && intent == Intent::Act {
        // The form's page comes back after the sign-in, and the script restores what was typed.
        let referrer =
            header_text(request.headers(), "referer").and_then(|it| it.parse::<Uri>().ok());
        let next = referrer
            .and_then(|it| view.app().options.base_path.strip(it.path_and_query()?.as_str()));
        let page = Page::new("sign-in.html", "Sign in").still().status(StatusCode::UNAUTHORIZED);
        return page.render(view, json!({"next": next, "was_acting": true}));
    } else if view.door() != Door::Page {
        let text = "sign in, or send the header `Authorization: Bearer TOKEN`";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, text));
    }
    let target = format!("/sign-in?next={}", encode(&request.uri().to_string()));
    Ok(Redirect::to(&view.app().options.base_path.join(&target)).into_response())
}

async fn with_whole_body(request: Request, limit: usize) -> Result<Request, Failure> {
    let (parts, body) = request.into_parts();
    match timeout(BODY_TIMEOUT, to_bytes(body, limit)).await {
        Ok(Ok(bytes)) => Ok(Request::from_parts(parts, Body::from(bytes))),
        Ok(Err(_)) => {
            let text = format!("a request's body has at most {} KiB", limit / 1024);
            Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, text))
        }
        Err(_) => {
            let text = format!("the request's body did not arrive within {BODY_TIMEOUT:?}");
            Err(Failure::new(StatusCode::REQUEST_TIMEOUT, text))
        }
    }
}
