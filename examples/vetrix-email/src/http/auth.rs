//! Checks the admin token, which comes as a Bearer header or is traded for a session cookie.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError},
    time::UNIX_EPOCH,
};

use anyhow::{Result, ensure};
use axum::http::{HeaderMap, HeaderName, Method, header};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::hmac;
use uuid::Uuid;

use super::cookie;

const SESSION_COOKIE: &str = "vetrix_session";
const SESSION_SEC: u64 = 12 * 3600;

/// Holds the token only as an HMAC key, so that every comparison takes constant time.
#[derive(Clone)]
pub struct Auth {
    key: hmac::Key,
    /// Sessions that were signed out and have not expired yet.
    signed_out: Arc<Mutex<HashSet<Session>>>,
}

/// What a session cookie says. It is signed with the token, so a new token ends every session.
#[derive(PartialEq, Eq, Hash)]
struct Session {
    expiry: u64,
    id: String,
    /// The site's address in the browser at sign-in. Behind a proxy, the Host header differs.
    origin: String,
}

/// Why a request was not let in.
#[derive(Clone, Copy)]
pub(super) enum Denial {
    NotSignedIn,
    SessionEnded,
    ForeignOrigin,
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// A pasted token often has a space or a line break at its end, which is ignored.
fn key_for(token: &str) -> hmac::Key {
    let token = token.trim();
    hmac::Key::new(hmac::HMAC_SHA256, format!("{}:{token}", token.len()).as_bytes())
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl Auth {
    pub fn new(token: &str) -> Result<Self> {
        ensure!(!token.trim().is_empty(), "VETRIX_ADMIN_TOKEN is blank");
        Ok(Self { key: key_for(token), signed_out: Arc::default() })
    }

    pub(super) fn is_token(&self, given: &str) -> bool {
        hmac::verify(&self.key, b"token", hmac::sign(&key_for(given), b"token").as_ref()).is_ok()
    }

    /// Returns the Set-Cookie header of a new session.
    pub(super) fn sign_in(&self, headers: &HeaderMap) -> String {
        // Any sandboxed page has the origin "null", so it identifies no site.
        let origin = Some(text(headers, header::ORIGIN)).filter(|origin| origin.contains("://"));
        let origin = BASE64_URL_SAFE_NO_PAD.encode(origin.unwrap_or_default());
        let fields = format!("{}:{}:{origin}", now() + SESSION_SEC, Uuid::new_v4().simple());
        let signature = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.key, fields.as_bytes()));
        cookie::set(SESSION_COOKIE, &format!("{fields}.{signature}"))
    }

    /// Ends the request's session, and returns the Set-Cookie header that removes it.
    pub(super) fn sign_out(&self, headers: &HeaderMap) -> String {
        let session = self.session(headers).ok();
        let mut signed_out = self.signed_out.lock().unwrap_or_else(PoisonError::into_inner);
        signed_out.retain(|session| session.expiry > now());
        signed_out.extend(session);
        cookie::clear(SESSION_COOKIE)
    }

    fn verify(&self, cookie: &str) -> Option<Session> {
        let decode = |text| BASE64_URL_SAFE_NO_PAD.decode(text).ok();
        let (fields, signature) = cookie.split_once('.')?;
        hmac::verify(&self.key, fields.as_bytes(), &decode(signature)?).ok()?;
        let mut fields = fields.split(':');
        let session = Session {
            expiry: fields.next()?.parse().ok()?,
            id: fields.next()?.to_owned(),
            origin: String::from_utf8(decode(fields.next()?)?).ok()?,
        };
        let signed_out = self.signed_out.lock().unwrap_or_else(PoisonError::into_inner);
        (session.expiry > now() && !signed_out.contains(&session)).then_some(session)
    }

    fn session(&self, headers: &HeaderMap) -> Result<Session, Denial> {
        let cookies = cookie::values(headers, SESSION_COOKIE);
        cookies.first().ok_or(Denial::NotSignedIn)?;
        cookies.iter().find_map(|cookie| self.verify(cookie)).ok_or(Denial::SessionEnded)
    }

    pub(super) fn admit(&self, method: &Method, headers: &HeaderMap) -> Result<(), Denial> {
        // Another scheme, such as Basic, is meant for a proxy in front of us.
        if let Some((scheme, token)) = text(headers, header::AUTHORIZATION).split_once(' ')
            && scheme.eq_ignore_ascii_case("bearer")
        {
            return self.is_token(token).then_some(()).ok_or(Denial::NotSignedIn);
        }
        let session = self.session(headers)?;
        // A browser sends the cookie from any port of this host, so a change must also
        // come from one of our own pages.
        let origin = text(headers, header::ORIGIN);
        let is_ours = origin.is_empty()
            || origin == session.origin
            || origin
                .split_once("://")
                .is_some_and(|(_, host)| host == text(headers, header::HOST));
        (method.is_safe() || is_ours).then_some(()).ok_or(Denial::ForeignOrigin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_valid_until_it_expires_and_a_token_may_have_spaces_around_it() {
        let auth = Auth::new("secret\n").unwrap();
        let is_valid = |expiry: u64| {
            let fields = format!("{expiry}:id:");
            let signature = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&auth.key, fields.as_bytes()));
            auth.verify(&format!("{fields}.{signature}")).is_some()
        };
        assert_eq!([is_valid(now() + 60), is_valid(now() - 1)], [true, false]);
        assert!(auth.is_token(" secret ") && !auth.is_token("") && Auth::new(" ").is_err());
    }
}
