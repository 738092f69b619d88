//! Keeps the pages of other sites from using a viewer's browser against the dashboard.

use axum::http::{HeaderMap, Method, StatusCode, header};

use super::{
    failure::Failure,
    options::{HostName, Options},
};

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Any site can point its own name at 127.0.0.1, so on loopback the name must be a known one.
pub fn check_host(options: &Options, headers: &HeaderMap) -> Result<(), Failure> {
    let is_checked = options.address.ip().is_loopback() || !options.allowed_hosts.is_empty();
    let host = header_text(headers, "host").and_then(|host| host.parse::<HostName>().ok());
    if !is_checked || host.is_some_and(|it| it.is_loopback() || options.allowed_hosts.contains(&it))
    {
        return Ok(());
    }
    let text = "the dashboard does not answer to this host name: if it is your reverse proxy's, \
                give it to `fedctl ui --allow-host`";
    Err(Failure::new(StatusCode::FORBIDDEN, text))
}

/// Another site may link to a page, and do nothing else.
pub fn check_origin(
    options: &Options,
    method: &Method,
    headers: &HeaderMap,
) -> Result<(), Failure> {
    let is_allowed = match header_text(headers, "sec-fetch-site") {
        // The browser's own verdict holds even if a proxy has rewritten the host.
        Some("same-origin") => true,
        Some("cross-site" | "same-site") => {
            method.is_safe() && header_text(headers, "sec-fetch-mode") == Some("navigate")
        }
        _ => header_text(headers, header::ORIGIN.as_str())
            .is_none_or(|origin| is_ours(options, origin, headers)),
    };
    let text = "this request came from another site, and was refused";
    if is_allowed { Ok(()) } else { Err(Failure::new(StatusCode::FORBIDDEN, text)) }
}

fn is_ours(options: &Options, origin: &str, headers: &HeaderMap) -> bool {
    let Some((_, authority)) = origin.split_once("://") else { return false };
    let mut hosts =
        ["host", "x-forwarded-host"].into_iter().flat_map(|it| header_text(headers, it));
    hosts.any(|host| host.eq_ignore_ascii_case(authority))
        || authority.parse().is_ok_and(|name| options.allowed_hosts.contains(&name))
}
