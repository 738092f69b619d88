//! Reads `app.toml` and the environment. Secrets may come only from the environment.

use std::{collections::BTreeMap, io, num::NonZeroU8, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use lettre::{Address, address::AddressError, message::Mailbox};
use serde::{Deserialize, Deserializer, de::Error};

pub const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

pub const SECRET_REFUSED: &str =
    "broker URLs are secrets: give them only in EVENTS_AMQP_URL and EVENTS_AMQP_MANAGEMENT_URL";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppConfig {
    #[serde(deserialize_with = "mailbox")]
    pub from: Mailbox,
    pub workers: NonZeroU8,
    pub max_attempts: NonZeroU8,
    #[serde(deserialize_with = "duration")]
    pub first_backoff: Duration,
    #[serde(deserialize_with = "duration")]
    pub claim_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub degraded_after: Duration,
    #[serde(default, deserialize_with = "optional_duration")]
    pub smtp_timeout: Option<Duration>,
    pub smtp_hello_name: Option<String>,
    pub error_log: PathBuf,
    pub templates: BTreeMap<String, Template>,
}

fn mailbox<'de, D: Deserializer<'de>>(toml: D) -> Result<Mailbox, D::Error> {
    parse_mailbox(&String::deserialize(toml)?).map_err(D::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(toml: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(toml)?).ok_or_else(|| D::Error::custom(DURATION_FORM))
}

fn optional_duration<'de, D: Deserializer<'de>>(toml: D) -> Result<Option<Duration>, D::Error> {
    duration(toml).map(Some)
}

/// Whether other machines could know a host by this name.
pub fn is_full_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    name.contains('.') && name.split('.').all(is_label) && !name.starts_with("localhost.")
}

pub const DURATION_FORM: &str = "give a time from 100ms to 24h, such as 30s";

/// Parses a time such as `30s`, where a bare number means seconds. `None` if it is out of range.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let length =
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok()?;
    (Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(&length).then_some(length)
}

/// Whether a setting's name or value looks like one of the broker's URLs.
pub fn looks_like_broker_url(text: &str) -> bool {
    let text = text.to_lowercase().replace(['.', '-'], "_");
    ["amqp://", "amqps://", "amqp_url", "management_url", ":15672", ":15671"]
        .iter()
        .any(|marker| text.contains(marker))
}

impl AppConfig {
    pub fn load(path: &str) -> Result<Self> {
        match std::fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::parse(""),
            text => Self::parse(&text?),
        }
        .with_context(|| format!("cannot use {path}"))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut settings = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        ensure!(!settings.any(looks_like_broker_url), SECRET_REFUSED);
        let mut table: toml::Table = include_str!("../app.example.toml").parse()?;
        // The parser's full message quotes the line, which may hold a secret, so we give its number.
        let overrides: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
            anyhow!(
                "line {}: {}",
                1 + before.filter(|byte| **byte == b'\n').count(),
                error.message()
            )
        })?;
        table.extend(overrides);
        let config: Self = table.try_into()?;
        ensure!(
            config.smtp_hello_name.as_deref().is_none_or(is_full_host_name),
            "smtp_hello_name must be a full host name in ASCII, such as mail.example.org"
        );
        Ok(config)
    }
}

pub fn optional_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn required_variable(name: &str) -> Result<String> {
    match optional_variable(name) {
        Some(value) => Ok(value),
        None => bail!("{name} is not set"),
    }
}

/// Parses a URL that may hold a password, and so never quotes it in an error.
pub fn secret_url(name: &str, text: &str) -> Result<url::Url> {
    // An unescaped / ? or # would make part of the password the host.
    let url = url::Url::parse(text)
        .ok()
        .filter(|url| !url[url::Position::BeforePath..].contains(['@', '#']));
    url.with_context(|| format!("{name} is not a URL: percent-encode / ? # in its password"))
}

pub fn percent_decode(part: &str) -> String {
    percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    pub subject: String,
    pub text: String,
}

/// Parses an address, and writes an international domain as punycode, which every server takes.
pub fn parse_mailbox(text: &str) -> Result<Mailbox, AddressError> {
    let mut mailbox: Mailbox = text.parse()?;
    if !mailbox.email.domain().is_ascii() {
        let domain = idna::domain_to_ascii(mailbox.email.domain());
        let domain = domain.map_err(|_| AddressError::InvalidDomain)?;
        mailbox.email = Address::new(mailbox.email.user(), domain)?;
    }
    Ok(mailbox)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_url_in_app_toml_is_refused_and_not_repeated() {
        for line in [
            "from = 'AMQP://u:hunter2@host'",
            "EVENTS_AMQP_URL = 'hunter2'",
            "[events]\nmanagement_url = 'http://u:hunter2@host'",
        ] {
            let error = format!("{:#}", AppConfig::parse(line).err().unwrap());
            assert!(error.contains("secrets") && !error.contains("hunter2"), "{error}");
        }
        assert!(
            !format!("{:#}", AppConfig::parse("password = hunter2").err().unwrap())
                .contains("hunter2")
        );
        assert_eq!(AppConfig::parse("\u{feff}workers = 3\r\n").unwrap().workers.get(), 3);
    }
}
