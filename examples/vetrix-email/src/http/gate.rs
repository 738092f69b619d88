//! The admin token: as a Bearer header, or traded for a cookie on the pages.

use std::time::UNIX_EPOCH;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::hmac;

use super::{App, Refusal, pages};

const SESSION_SEC: u64 = 12 * 3600;

/// Knows the token only as a key, so that every comparison takes constant time.
#[derive(Clone)]
pub struct Gate(hmac::Key);

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Gate {
    pub fn new(token: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, format!("{}:{token}", token.len()).as_bytes()))
    }

    pub(super) fn is_token(&self, given: &str) -> bool {
        hmac::verify(&self.0, b"token", hmac::sign(&Self::new(given).0, b"token").as_ref()).is_ok()
    }

    /// A signed time of expiry. Changing the token ends every session.
    pub(super) fn cookie(&self) -> String {
        let expiry = (now() + SESSION_SEC).to_string();
        let signature = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, expiry.as_bytes()));
        format!("vetrix_session={expiry}.{signature}; Path=/; HttpOnly; SameSite=Strict")
    }

    fn is_session(&self, cookie: &str) -> Option<()> {
        let (expiry, signature) = cookie.trim().strip_prefix("vetrix_session=")?.split_once('.')?;
        hmac::verify(&self.0, expiry.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?)
            .ok()?;
        (expiry.parse::<u64>().ok()? > now()).then_some(())
    }

    fn admits(&self, method: &Method, headers: &HeaderMap) -> bool {
        let get =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if let Some((scheme, token)) = get(header::AUTHORIZATION).split_once(' ') {
            return scheme.eq_ignore_ascii_case("bearer") && self.is_token(token);
        }
        // A browser sends the cookie from any port of this host, so a change must come from our own page.
        let origin = get(header::ORIGIN);
        let is_ours = origin.is_empty()
            || origin.split_once("://").is_some_and(|(_, host)| host == get(header::HOST));
        (method.is_safe() || is_ours)
            && get(header::COOKIE).split(';').any(|cookie| self.is_session(cookie).is_some())
    }
}

pub(super) async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
    if app.gate.admits(request.method(), request.headers()) {
        next.run(request).await
    } else if request.uri().path().starts_with("/api/") {
        let refusal =
            Refusal(StatusCode::UNAUTHORIZED, "send the admin token as a Bearer header".into());
        ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
    } else {
        (StatusCode::UNAUTHORIZED, pages::sign_in_form().await).into_response()
    }
}
