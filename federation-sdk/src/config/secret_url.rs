//! Parses a URL that may hold a password.

use url::{Position, Url};

/// Parses `text`. Returns `None` if it is not a URL, or if an unescaped `/`, `?` or `#` would turn
/// part of the password into the host, which errors show. Never quote `text` in an error.
pub(super) fn parse_secret_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| !url[Position::BeforePath..].contains(['@', '#']))
}
