//! Reads and writes the admin pages' cookies.

use axum::http::{HeaderMap, header};

/// A browser may send several cookies with one name.
pub fn values<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a str> {
    // Split as bytes: another application on this host may have set a cookie that is not ASCII.
    let lines = headers.get_all(header::COOKIE).iter();
    let cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    cookies
        .filter_map(move |it| str::from_utf8(it).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}

/// The Set-Cookie header that stores `value`, which must need no quoting.
pub fn set(name: &str, value: &str) -> String {
    format!("{name}={value}; Path=/; HttpOnly; SameSite=Strict")
}

/// The Set-Cookie header that removes a cookie.
pub fn clear(name: &str) -> String {
    set(name, "") + "; Max-Age=0"
}
