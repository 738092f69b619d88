//! How the dashboard is set up.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    str::FromStr,
};

use axum::http::uri::Authority;

use super::{links::BasePath, redact::Payloads, token::Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Full,
    ReadOnly,
}

pub struct Options {
    /// Where the server listens.
    pub address: SocketAddr,
    pub token: Token,
    pub base_path: BasePath,
    pub allowed_hosts: Vec<HostName>,
    pub access: Access,
    pub payloads: Payloads,
    /// The definitions that the doctor compares the broker with.
    pub definitions: Option<PathBuf>,
}

/// A host's name, in lower case and without a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostName(String);

impl FromStr for HostName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let authority = text.parse::<Authority>().ok().filter(|_| !text.contains('@'));
        let name = authority.map(|it| Self(it.host().to_ascii_lowercase()));
        name.ok_or("write a host's name, such as ops.example.com")
    }
}

impl HostName {
    pub(super) fn is_loopback(&self) -> bool {
        let address = self.0.trim_matches(['[', ']']).parse::<IpAddr>();
        self.0 == "localhost" || address.is_ok_and(|it| it.is_loopback())
    }
}
