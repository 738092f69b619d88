//! Reads and writes the admin pages' cookies.

use axum::http::{HeaderMap, header};
use cookie::{Cookie, CookieBuilder, SameSite};

/// A browser may send several cookies with one name.
pub fn values(headers: &HeaderMap, name: &str) -> Vec<String> {
    let lines = headers.get_all(header::COOKIE).iter();
    let all = lines.flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())));
    all.flatten().filter(|it| it.name() == name).map(|it| it.value().to_owned()).collect()
}

/// The Set-Cookie header that stores `value`, which must need no quoting.
pub fn set(name: &str, value: &str) -> String {
    build(name, value).to_string()
}

/// The Set-Cookie header that removes a cookie.
pub fn clear(name: &str) -> String {
    build(name, "").removal().to_string()
}

fn build<'a>(name: &'a str, value: &'a str) -> CookieBuilder<'a> {
    Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Strict)
}
