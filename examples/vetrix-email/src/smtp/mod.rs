//! Sends one email over SMTP, a command at a time, so that each has its own deadline
//! and a refusal can be traced to its step.

mod failure;
mod hello;
mod step;

use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use failure::Failure;
use lettre::{
    Message,
    transport::smtp::{
        authentication::{Credentials, DEFAULT_MECHANISMS},
        client::{AsyncSmtpConnection, TlsParameters},
        commands::{Data, Mail, Rcpt},
        extension::{Extension, MailBodyParameter, MailParameter},
    },
};
use step::{Step, StepError, run};

use crate::config::{AppConfig, percent_decode, secret_url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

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

impl Smtp {
    pub fn new(url: &str, password: Option<String>) -> Result<Self> {
        let url = secret_url("SMTP_URL", url)?;
        let host =
            url.host_str().context("SMTP_URL has no host")?.trim_matches(['[', ']']).to_owned();
        let password = url.password().map(percent_decode).or(password);
        let login = password
            .filter(|_| !url.username().is_empty())
            .map(|it| Credentials::new(percent_decode(url.username()), it));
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

    /// The server, as `host:port`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Connects, greets and logs in. No email has been named yet, so any failure is an outage.
    pub async fn open(&self, config: &AppConfig) -> Result<AsyncSmtpConnection, Failure> {
        let outage = |error: StepError| Failure::Outage(format!("{}: {error}", self.address()));
        let address = (&*self.host, self.port);
        let name = hello::name(config, address).await;
        let tls = if let Security::Tls(tls) = &self.security { Some(tls.clone()) } else { None };
        let greeting =
            AsyncSmtpConnection::connect_tokio1(address, Some(CONNECT_TIMEOUT), &name, tls, None);
        let mut connection = run(Step::Greeting, config, greeting).await.map_err(outage)?;
        if let Security::StartTls(tls) = &self.security {
            let upgrade = connection.starttls(tls.clone(), &name);
            run(Step::StartTls, config, upgrade).await.map_err(outage)?;
        }
        if let Some(login) = &self.login {
            let login = connection.auth(DEFAULT_MECHANISMS, login);
            run(Step::Login, config, login).await.map_err(outage)?;
        }
        Ok(connection)
    }
}

/// Returns once the server has taken the email. The connection stays open.
pub async fn transmit(
    connection: &mut AsyncSmtpConnection,
    config: &AppConfig,
    message: &Message,
) -> Result<(), Failure> {
    let (envelope, bytes) = (message.envelope(), message.formatted());
    let mail = Mail::new(envelope.from().cloned(), mail_parameters(connection, message, &bytes)?);
    let commands = async {
        run(Step::Sender, config, connection.command(mail)).await?;
        for to in envelope.to() {
            run(Step::Recipient, config, connection.command(Rcpt::new(to.clone(), vec![]))).await?;
        }
        run(Step::Data, config, connection.command(Data)).await?;
        run(Step::Message, config, connection.message(&bytes)).await
    };
    commands.await.map(drop).map_err(|error| Failure::classify(&error, envelope))
}

/// The extensions that this email needs. Fails if the server lacks one.
fn mail_parameters(
    connection: &AsyncSmtpConnection,
    message: &Message,
    bytes: &[u8],
) -> Result<Vec<MailParameter>, Failure> {
    let offers = |extension| connection.server_info().supports_feature(extension);
    let envelope = message.envelope();
    let mut parameters = Vec::new();
    // Domains are punycode by now, so only the part before the @ can need SMTPUTF8.
    let mut addresses = envelope.from().into_iter().chain(envelope.to());
    if let Some(address) = addresses.find(|address| !address.user().is_ascii()) {
        if !offers(Extension::SmtpUtfEight) {
            let cause = format!(
                "{address} has non-ASCII characters before its @, and the SMTP server lacks SMTPUTF8"
            );
            let is_sender = Some(address) == envelope.from();
            return Err(if is_sender { Failure::Outage(cause) } else { Failure::Permanent(cause) });
        }
        parameters.push(MailParameter::SmtpUtfEight);
    }
    // Only such an address puts 8-bit bytes in a message, and SMTPUTF8 implies 8BITMIME.
    if !bytes.is_ascii() {
        parameters.push(MailParameter::Body(MailBodyParameter::EightBitMime));
    }
    Ok(parameters)
}
