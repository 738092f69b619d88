//! The name by which we greet the SMTP server (RFC 5321, section 4.1.4).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use lettre::transport::smtp::extension::ClientId;
use tokio::net::{UdpSocket, lookup_host};

use crate::config::{AppConfig, is_full_host_name};

pub async fn name(config: &AppConfig, server: (&str, u16)) -> ClientId {
    let system = rustix::system::uname();
    choose(config, &system.nodename().to_string_lossy(), local_address(server)).await
}

async fn choose(
    config: &AppConfig,
    host_name: &str,
    local_address: impl Future<Output = Option<IpAddr>>,
) -> ClientId {
    let host_name = Some(host_name).filter(|name| is_full_host_name(name));
    if let Some(name) = config.smtp_hello_name.as_deref().or(host_name) {
        return ClientId::Domain(name.to_owned());
    }
    // A loopback address identifies nobody, and a tunnel would pass it on to a remote server.
    match local_address.await.filter(|address| !address.is_loopback()) {
        Some(IpAddr::V4(address)) => ClientId::Ipv4(address),
        Some(IpAddr::V6(address)) => ClientId::Ipv6(address),
        None => ClientId::Domain(config.from.email.domain().to_owned()),
    }
}

/// Our address on the route to `server`. Connecting a UDP socket finds it, and sends nothing.
async fn local_address(server: (&str, u16)) -> Option<IpAddr> {
    for server in lookup_host(server).await.ok()? {
        let any: IpAddr = if server.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        if let Ok(socket) = UdpSocket::bind((any, 0)).await
            && socket.connect(server).await.is_ok()
        {
            return Some(socket.local_addr().ok()?.ip());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_greeting_is_a_full_name_or_else_our_own_address() {
        for (toml, host_name, address, expected) in [
            (
                "smtp_hello_name = 'out.example.com'",
                "a.example.com",
                "192.0.2.7",
                "out.example.com",
            ),
            ("", "a.example.com", "192.0.2.7", "a.example.com"),
            ("", "web-1", "192.0.2.7", "[192.0.2.7]"),
            ("", "localhost.localdomain", "2001:db8::7", "[IPv6:2001:db8::7]"),
            ("", "web-1", "127.0.0.1", "example.org"),
        ] {
            let config = AppConfig::parse(toml).unwrap();
            let name = choose(&config, host_name, async { address.parse().ok() }).await;
            assert_eq!(name.to_string(), expected);
        }
        assert_eq!(local_address(("127.0.0.1", 25)).await, Some(Ipv4Addr::LOCALHOST.into()));
        assert!(AppConfig::parse("smtp_hello_name = \"a.example\\r\\nRSET\"").is_err());
    }
}
