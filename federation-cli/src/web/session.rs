//! The cookies that are signed with the token: a session, and an action's message.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, header};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::Utc;
use federation_sdk::JobId;
use ring::hmac;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{options::Options, origin::header_text};

/// A value that a browser keeps, and cannot forge.
pub trait Cookie: Serialize + DeserializeOwned {
    const NAME: &str;
    const LIFETIME: Duration;
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    /// What the viewer asked to be called in the record of activity.
    pub name: Option<String>,
    pub id: JobId,
    /// The process that began it.
    pub process: JobId,
}

impl Cookie for Session {
    const NAME: &str = "session";
    const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
}

/// One request's cookies.
pub struct Cookies<'a> {
    pub options: &'a Options,
    pub headers: &'a HeaderMap,
}

impl Cookies<'_> {
    /// Browsers share cookies among a host's ports, and each port may be another dashboard.
    fn name<C: Cookie>(&self) -> String {
        format!("fedctl-{}-{}", C::NAME, self.options.address.port())
    }

    pub fn get<C: Cookie>(&self) -> Option<C> {
        let lines = self.headers.get_all(header::COOKIE).iter();
        let all = lines
            .flat_map(|it| cookie::Cookie::split_parse(String::from_utf8_lossy(it.as_bytes())));
        all.flatten()
            .filter(|it| it.name() == self.name::<C>())
            .find_map(|it| self.open(it.value()))
    }

    fn open<C: Cookie>(&self, sealed: &str) -> Option<C> {
        let (content, tag) = sealed.split_once('.')?;
        let signed = format!("{} {content}", C::NAME);
        hmac::verify(&self.options.token.key, signed.as_bytes(), &BASE64.decode(tag).ok()?).ok()?;
        let (made, value): (i64, C) = serde_json::from_slice(&BASE64.decode(content).ok()?).ok()?;
        (Utc::now().timestamp().abs_diff(made) < C::LIFETIME.as_secs()).then_some(value)
    }

    /// The Set-Cookie header that stores `value`.
    pub fn set<C: Cookie>(&self, value: &C) -> HeaderMap {
        let content = serde_json::to_vec(&(Utc::now().timestamp(), value)).unwrap_or_default();
        let content = BASE64.encode(content);
        let tag = hmac::sign(&self.options.token.key, format!("{} {content}", C::NAME).as_bytes());
        self.header::<C>(&format!("{content}.{}", BASE64.encode(tag)), C::LIFETIME)
    }

    pub fn clear<C: Cookie>(&self) -> HeaderMap {
        self.header::<C>("", Duration::ZERO)
    }

    fn header<C: Cookie>(&self, value: &str, lifetime: Duration) -> HeaderMap {
        let base = self.options.base_path.join("");
        // Lax, so that a link in an alert opens its page. The guard checks the origin of actions.
        let line = cookie::Cookie::build((self.name::<C>(), value))
            .path(if base.is_empty() { "/" } else { &base })
            .max_age(lifetime.try_into().unwrap_or_default())
            .http_only(true)
            .same_site(cookie::SameSite::Lax)
            .secure(header_text(self.headers, "x-forwarded-proto") == Some("https"))
            .to_string();
        HeaderValue::try_from(line).into_iter().map(|line| (header::SET_COOKIE, line)).collect()
    }
}
