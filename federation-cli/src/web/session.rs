//! The token, and the cookies that are signed with it: a session, and an action's message.
//! The server stores neither, so a session outlasts a restart and ends with its token.

use std::{str::FromStr, time::Duration};

use anyhow::{Result, anyhow, ensure};
use axum::http::{HeaderMap, HeaderValue, header};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::Utc;
use ring::{hmac, rand};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{app::Options, origin::header_text};

const SHORTEST_SAFE_TOKEN: usize = 16;

/// The secret that opens the dashboard. Only a key that is made from it is kept.
pub struct Token {
    key: hmac::Key,
    length: usize,
}

impl FromStr for Token {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(
            !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() || c == ' '),
            "a token has only printable ASCII characters, since it is sent in a header"
        );
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()), length: text.len() })
    }
}

impl Token {
    /// A random token, and its text.
    pub fn fresh() -> Result<(Self, String)> {
        let random = rand::generate::<[u8; 24]>(&rand::SystemRandom::new());
        let bytes = random.map_err(|_| anyhow!("the system gave no random bytes"))?.expose();
        let text: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok((text.parse()?, text))
    }

    pub fn is_short(&self) -> bool {
        self.length < SHORTEST_SAFE_TOKEN
    }

    /// Takes the same time wherever `guess` differs.
    pub(super) fn matches(&self, guess: &str) -> bool {
        let proof = |guess: Self| hmac::sign(&guess.key, b"token");
        guess.parse().is_ok_and(|it| hmac::verify(&self.key, b"token", proof(it).as_ref()).is_ok())
    }
}

/// A value that a browser keeps, and cannot forge.
pub trait Cookie: Serialize + DeserializeOwned {
    const NAME: &str;
    const LIFETIME: Duration;
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    /// What the viewer asked to be called in the record of activity.
    pub name: Option<String>,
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
        let start = self.name::<C>() + "=";
        // Another application on this host may have set a cookie that is not ASCII.
        let lines = self.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes);
        let pairs =
            lines.flat_map(|line| line.split(|byte| *byte == b';')).flat_map(str::from_utf8);
        pairs.filter_map(|pair| pair.trim().strip_prefix(&start)).find_map(|it| self.open(it))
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
        let (name, seconds) = (self.name::<C>(), lifetime.as_secs());
        let base = self.options.base_path.join("");
        let path = if base.is_empty() { "/" } else { &base };
        let is_tls = header_text(self.headers, "x-forwarded-proto") == Some("https");
        let secure = if is_tls { "; Secure" } else { "" };
        // Lax, so that a link in an alert opens its page. The guard checks the origin of actions.
        let line = format!(
            "{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
        );
        HeaderValue::try_from(line).into_iter().map(|line| (header::SET_COOKIE, line)).collect()
    }
}
