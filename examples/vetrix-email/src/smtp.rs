//! One SMTP conversation, and what its ending means.

use anyhow::{Context, Result, bail};
use lettre::{
    Message,
    transport::smtp::{
        self,
        authentication::{Credentials, DEFAULT_MECHANISMS},
        client::{AsyncSmtpConnection, TlsParameters},
        extension::ClientId,
    },
};

use crate::config::{decoded, secret_url};

enum Security {
    None,
    StartTls(TlsParameters),
    Tls(TlsParameters),
}

pub struct Smtp {
    host: String,
    port: u16,
    security: Security,
    login: Option<Credentials>,
}

pub enum Failure {
    /// 5xx: this email will never be taken.
    Permanent(String),
    /// 4xx, or a connection that dropped.
    Transient(String),
    /// The server is down or refuses us, whatever the email.
    Outage(String),
}

impl Smtp {
    pub fn new(url: &str, password: Option<String>) -> Result<Self> {
        let url = secret_url("SMTP_URL", url)?;
        let host =
            url.host_str().context("SMTP_URL has no host")?.trim_matches(['[', ']']).to_owned();
        let password = url.password().map(decoded).or(password);
        let login = password
            .filter(|_| !url.username().is_empty())
            .map(|it| Credentials::new(decoded(url.username()), it));
        // A password leaves this machine only over TLS.
        let is_local =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let needs_tls = url.query() == Some("tls=required") || (login.is_some() && !is_local);
        let tls = || TlsParameters::new(host.clone());
        let (security, port) = match (url.scheme(), url.query()) {
            ("smtps", None) => (Security::Tls(tls()?), 465),
            ("smtp", None | Some("tls=required")) if needs_tls => (Security::StartTls(tls()?), 587),
            ("smtp", None) => (Security::None, 25),
            _ => bail!("SMTP_URL must be smtp://host, smtp://host?tls=required or smtps://host"),
        };
        Ok(Self { port: url.port().unwrap_or(port), host, security, login })
    }

    /// Returns the connection, for the caller to close once the row is updated.
    pub async fn send(&self, message: &Message) -> Result<AsyncSmtpConnection, Failure> {
        let mut connection = self.open().await?;
        match connection.send(message.envelope(), &message.formatted()).await {
            Ok(_) => Ok(connection),
            // The server wants a login or TLS that we were not given.
            Err(error) if error.status().is_some_and(|code| u16::from(code) == 530) => {
                Err(Failure::Outage(error.to_string()))
            }
            Err(error) if error.is_permanent() || error.is_client() => {
                Err(Failure::Permanent(error.to_string()))
            }
            Err(error) => Err(Failure::Transient(error.to_string())),
        }
    }

    async fn open(&self) -> Result<AsyncSmtpConnection, Failure> {
        let outage =
            |error: smtp::Error| Failure::Outage(format!("{}:{}: {error}", self.host, self.port));
        let (name, address) = (ClientId::default(), (&*self.host, self.port));
        let tls = if let Security::Tls(tls) = &self.security { Some(tls.clone()) } else { None };
        let mut connection = AsyncSmtpConnection::connect_tokio1(address, None, &name, tls, None)
            .await
            .map_err(|error| {
                let source = std::error::Error::source(&error)
                    .and_then(|source| source.downcast_ref::<std::io::Error>());
                let was_dropped = error.is_response()
                    || source.is_some_and(|it| it.kind() == std::io::ErrorKind::ConnectionReset);
                if error.is_transient() || was_dropped {
                    Failure::Transient(error.to_string())
                } else {
                    outage(error)
                }
            })?;
        if let Security::StartTls(tls) = &self.security {
            connection.starttls(tls.clone(), &name).await.map_err(outage)?;
        }
        if let Some(login) = &self.login {
            connection.auth(DEFAULT_MECHANISMS, login).await.map_err(outage)?;
        }
        Ok(connection)
    }
}
