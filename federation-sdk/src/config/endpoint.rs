//! The URLs of the broker's nodes and of its management API.

use std::fmt;

use federation_core::internal::{USER, VHOST};
use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::Url;

use super::secret_url::parse_secret_url;
use crate::error::Error;

/// One broker node and the login for it. It prints as host and port alone.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub tls: bool,
    /// An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
    pub user: String,
    /// `None` for a login by client certificate.
    pub password: Option<SecretString>,
    pub vhost: String,
}

impl Endpoint {
    /// Reads comma-separated URLs. An error never quotes its input.
    pub(super) fn parse_list(list: &str) -> Result<Vec<Self>, String> {
        // A comma separates only where a scheme follows: a password may hold one.
        let mut urls: Vec<String> = Vec::new();
        for part in list.trim().trim_end_matches(',').split(',') {
            match urls.last_mut() {
                Some(url) if !part.contains("://") => *url = format!("{url},{part}"),
                _ => urls.push(part.to_owned()),
            }
        }
        urls.iter().map(|url| Self::parse(url.trim())).collect()
    }

    fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str = "write amqp://user:password@host:5672/vhost, once for each node, \
                            and percent-encode / ? # in the password";
        let url = parse_secret_url(text)
            .ok_or_else(|| format!("is not a URL, or has no clear host: {FORM}"))?;
        let tls = match url.scheme() {
            "amqp" => false,
            "amqps" => true,
            _ => return Err("must start with amqp:// or amqps://".into()),
        };
        let host = url.host_str().filter(|host| !host.is_empty() && !host.contains(','));
        let Some(host) = host.filter(|_| !url[url::Position::BeforePath..].contains(',')) else {
            return Err(format!("has no clear host: {FORM}"));
        };
        if url.query().is_some() {
            return Err("takes no ?options: the SDK sets the heartbeat and the rest".into());
        }
        let decode = |part: &str, default: &str| match percent_decode_str(part).decode_utf8() {
            Ok(text) if text.is_empty() => Ok(default.to_owned()),
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err("has a percent-encoded part that is not UTF-8".to_owned()),
        };
        let password = decode(url.password().unwrap_or(""), "")?;
        let vhost = decode(url.path().strip_prefix('/').unwrap_or(""), VHOST)?;
        if vhost.len() > 255 {
            return Err("names a vhost longer than 255 bytes".into());
        }
        Ok(Self {
            tls,
            host: host.to_owned(),
            port: url.port().unwrap_or(if tls { 5671 } else { 5672 }),
            user: decode(url.username(), USER)?,
            password: (!password.is_empty()).then(|| password.into()),
            vhost,
        })
    }
}

/// Reads `AMQP_MANAGEMENT_URL`, without the `/api` that it may end in.
pub(crate) fn management_url(text: &str) -> Result<Url, Error> {
    let text = text.trim().trim_end_matches('/');
    let url = parse_secret_url(text.strip_suffix("/api").unwrap_or(text));
    url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        Error::config(
            "AMQP_MANAGEMENT_URL must be http://host:port or https://host:port, \
             with / ? # in a password percent-encoded",
        )
    })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use secrecy::ExposeSecret;

    #[test]
    fn a_list_gives_each_node_its_defaults() {
        let config = crate::config::Config::new("amqp://u:a,b@one/, amqps://[::1]/%2f").unwrap();
        let nodes = config.with_password("pw").endpoints;
        assert_eq!(format!("{nodes:?}"), "[one:5672, [::1]:5671]");
        let logins: Vec<_> = nodes
            .iter()
            .map(|n| (&*n.user, n.password.as_ref().unwrap().expose_secret(), &*n.vhost))
            .collect();
        assert_eq!(logins, [("u", "a,b", "federation"), ("federation", "pw", "/")]);
    }

    #[test]
    fn unclear_urls_are_refused() {
        for url in ["", "host", "http://h", "amqp://a,b", "amqp://a/v,b", "amqp://h?heartbeat=5"] {
            assert!(Endpoint::parse_list(url).is_err(), "{url}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_part_of_a_password_is_shown(odd in "[/?#@:,%\\[\\] 0-9]{0,4}") {
            for password in [format!("987{odd}hunter"), format!("hunter{odd}987")] {
                let shown = format!("{:?}", Endpoint::parse_list(&format!("amqp://u:{password}@h")));
                prop_assert!(!shown.contains("hunter") && !shown.contains("987"), "{}", shown);
            }
        }
    }
}
