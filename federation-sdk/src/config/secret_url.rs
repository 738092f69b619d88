//! Parses a URL that may hold a password.

use url::{Position, Url};

/// `None` if it is not a URL, or if an unescaped `/`, `?` or `#` would make part
/// of the password the host, which messages show. Never quote `text` in an error.
pub(crate) fn parse_secret_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| !url[Position::BeforePath..].contains(['@', '#']))
}
