//! The settings of a deployment, from the environment, `.env` or code: the
//! broker's nodes, logins, TLS files and the database's URL. Passwords stay in the SDK.
//!
//! It uses no other module but `error`.

mod endpoint;
mod kept_logs;
mod secret_url;
mod setters;
mod tls;
mod variables;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub(crate) use endpoint::Endpoint;
#[cfg(feature = "management")]
pub(crate) use endpoint::management_url;
pub use kept_logs::KeptLogs;
use secrecy::SecretString;
pub(crate) use tls::TlsFiles;
pub use tls::choose_tls_provider;
pub(crate) use variables::Variables;

use crate::error::Error;

/// The fleet's heartbeat, in seconds.
pub const HEARTBEAT_SEC: u16 = 600;

/// Where the broker is, and the few things that a deployment may choose.
///
/// | Variable | Meaning |
/// |---|---|
/// | `AMQP_URL` | `amqp://` or `amqps://`; several nodes comma-separated |
/// | `RABBITMQ_PASSWORD` | the password, where the URL has none |
/// | `AMQP_MANAGEMENT_URL` | the management API, which workers do not use |
/// | `AMQP_CA_FILE` | an extra CA bundle for TLS |
/// | `AMQP_CERT_FILE`, `AMQP_KEY_FILE` | a client certificate; with no password it is the login |
/// | `AMQP_HEARTBEAT_SEC` | 600 or more |
/// | `AMQP_PUBLISH_TIMEOUT_SEC` | the deadline of a publish; default 30 |
/// | `FEDERATION_GRACE_SEC` | see [`Worker::with_grace`](crate::Worker::with_grace) |
/// | `FEDERATION_DATABASE_URL` | Postgres, with feature `postgres` |
/// | `FEDERATION_RETENTION_SEC` | how long ended tracked jobs are kept; default 7 days |
/// | `FEDERATION_KEEP_LOGS` | which runs' [logs](KeptLogs) are kept; default `failed` |
/// | `FEDERATION_METRICS_ADDR` | the metrics listener, with feature `prometheus` |
///
/// Each has a setter. An empty variable counts as unset. `Debug` shows no password.
///
/// ```
/// # use federation_sdk::{Config, Error};
/// # fn example() -> Result<(), Error> {
/// let config = Config::from_env()?; // It also reads `.env`.
/// let other = Config::new("amqp://worker:secret@rabbitmq/federation")?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) endpoints: Vec<Endpoint>,
    /// Why `.env` may have given a wrong URL or password, for the error of a failed connect.
    pub(crate) url_hints: Vec<String>,
    #[cfg_attr(not(feature = "management"), allow(dead_code))]
    pub(crate) management_url: Option<SecretString>,
    /// Why `.env` may have given a wrong `AMQP_MANAGEMENT_URL`.
    #[cfg_attr(not(feature = "management"), allow(dead_code))]
    pub(crate) management_url_hint: Option<String>,
    pub(crate) tls: TlsFiles,
    pub(crate) heartbeat_sec: u16,
    /// How long the broker may be silent before a worker probes it with a request. A dead
    /// broker is noticed within three times this.
    pub(crate) silence_probe: Duration,
    pub(crate) publish_timeout: Duration,
    pub(crate) grace: Option<Duration>,
    pub(crate) database_url: Option<SecretString>,
    /// Whether an operator's requests share the process's pool, and open none of their own.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) shares_pool: bool,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) retention: Duration,
    /// The time between two looks for lost tickets. One is sent again within three times this.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) rescue_interval: Duration,
    /// Who its changes are recorded under, if not the process.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) actor: Option<String>,
    pub(crate) metrics_addr: Option<SocketAddr>,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) kept_logs: KeptLogs,
}

impl Config {
    /// Reads the environment, then `.env` in the current folder for what is unset.
    pub fn from_env() -> Result<Self, Error> {
        let variables = Variables::load()?;
        let url_hints = variables.login_hints("AMQP_URL");
        let config = Self::from_lookup(|name| variables.get(name))
            .map_err(|error| error.with_hints(variables.unreadable()).with_hints(&url_hints))?;
        if let Some(fault) = variables.unreadable() {
            tracing::warn!("{fault}: going on with the environment alone");
        }
        Ok(Self { url_hints, management_url_hint: variables.hint("AMQP_MANAGEMENT_URL"), ..config })
    }

    /// Takes the broker's URL, with its password, and defaults for the rest.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        Self::from_lookup(|name| (name == "AMQP_URL").then(|| url.to_owned()))
    }

    /// As [`from_url`](Self::from_url), for a URL that may have no login. Add one with
    /// [`with_password`](Self::with_password) or
    /// [`with_client_certificate`](Self::with_client_certificate), or every connect fails.
    pub fn new(url: &str) -> Result<Self, Error> {
        Ok(Self {
            endpoints: Endpoint::parse_list(url)
                .map_err(|fault| Error::config(format!("AMQP_URL {fault}")))?,
            url_hints: Vec::new(),
            management_url: None,
            management_url_hint: None,
            tls: TlsFiles::default(),
            heartbeat_sec: HEARTBEAT_SEC,
            silence_probe: Duration::from_secs(20),
            publish_timeout: Duration::from_secs(30),
            grace: None,
            database_url: None,
            kept_logs: KeptLogs::default(),
            shares_pool: false,
            actor: None,
            retention: Duration::from_secs(7 * 24 * 3600),
            rescue_interval: Duration::from_secs(12),
            metrics_addr: None,
        })
    }

    /// Asks `lookup` for each variable, for applications that keep them
    /// elsewhere or under other names.
    pub fn from_lookup(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let get = |name: &str| lookup(name).filter(|value| !value.is_empty());
        let url = get("AMQP_URL").ok_or_else(|| {
            Error::config("AMQP_URL is not set: set it, or run `fedctl dev up` for a local broker")
        })?;
        let mut config = Self::new(&url)?;
        if let Some(password) = get(variables::PASSWORD) {
            config = config.with_password(&password);
        }
        config.tls = TlsFiles {
            authorities: get("AMQP_CA_FILE").map(PathBuf::from),
            certificate: get("AMQP_CERT_FILE").map(PathBuf::from),
            key: get("AMQP_KEY_FILE").map(PathBuf::from),
        };
        config.check_login()?;

        let seconds = |count: u32| Duration::from_secs(count.into());
        if let Some(count) =
            parsed::<u16>(get, "AMQP_HEARTBEAT_SEC", "a whole number from 600 to 65535")?
        {
            config = config.with_heartbeat(seconds(count.into()))?;
        }
        let publish_timeout: Option<std::num::NonZeroU32> =
            parsed(get, "AMQP_PUBLISH_TIMEOUT_SEC", "a whole number of seconds above 0")?;
        Ok(Self {
            // The URL is checked only when it is used, so that a bad one cannot stop a worker.
            management_url: get("AMQP_MANAGEMENT_URL").map(SecretString::from),
            publish_timeout: publish_timeout.map_or(config.publish_timeout, |it| seconds(it.get())),
            grace: parsed(get, "FEDERATION_GRACE_SEC", "a whole number of seconds")?.map(seconds),
            database_url: get("FEDERATION_DATABASE_URL").map(SecretString::from),
            retention: parsed(get, "FEDERATION_RETENTION_SEC", "a whole number of seconds")?
                .map_or(config.retention, seconds),
            kept_logs: parsed(get, "FEDERATION_KEEP_LOGS", "failed, all or none")?
                .unwrap_or_default(),
            metrics_addr: parsed(
                get,
                "FEDERATION_METRICS_ADDR",
                "an address such as 0.0.0.0:9464",
            )?,
            ..config
        })
    }

    /// Whether a database is named, as batches, checkpoints and tracked jobs need.
    pub fn has_database(&self) -> bool {
        self.database_url.is_some()
    }

    /// Fails unless every node has a password or a certificate to log in with.
    pub(crate) fn check_login(&self) -> Result<(), Error> {
        if self.tls.key.is_some() && self.tls.certificate.is_none() {
            return Err(Error::config("AMQP_KEY_FILE is set, and AMQP_CERT_FILE is not"));
        }
        for node in self.endpoints.iter().filter(|node| node.password.is_none()) {
            let fault = match self.tls.certificate {
                Some(_) if node.tls => continue,
                Some(_) => "and a login by certificate needs amqps://",
                None => "and RABBITMQ_PASSWORD is not set",
            };
            return Err(Error::config(format!("AMQP_URL has no password, {fault}")));
        }
        Ok(())
    }
}

/// Sets any heartbeat, because the project's own tests cannot wait for one of 600 s.
#[cfg(feature = "testing")]
pub fn with_heartbeat(config: Config, heartbeat_sec: u16) -> Config {
    Config { heartbeat_sec, ..config }
}

/// Sets `silence_probe`, so that the project's own tests notice a silent broker sooner.
#[cfg(feature = "testing")]
pub fn with_silence_probe(config: Config, silence_probe: Duration) -> Config {
    Config { silence_probe, ..config }
}

/// Sets `rescue_interval`, so that the project's own tests can lose many tickets.
#[cfg(feature = "testing")]
pub fn with_rescue_interval(config: Config, rescue_interval: Duration) -> Config {
    Config { rescue_interval, ..config }
}

/// Records all changes that are made with the result under the name `actor`.
pub fn with_actor(config: &Config, actor: &str) -> Config {
    Config { actor: Some(actor.to_owned()), ..config.clone() }
}

/// Makes all that uses `config` share one pool of connections to Postgres. The pool closes
/// with its last user.
pub fn with_shared_pool(config: Config) -> Config {
    Config { shares_pool: true, ..config }
}

/// A variable of the environment, or else of `.env`. An empty one counts as unset.
pub fn variable(name: &str) -> Result<Option<String>, Error> {
    Ok(Variables::load()?.get(name).filter(|value| !value.is_empty()))
}

/// Why `.env` may have given a wrong `FEDERATION_DATABASE_URL`.
pub fn database_url_hint() -> Option<String> {
    Variables::load().ok()?.hint("FEDERATION_DATABASE_URL")
}

fn parsed<T: std::str::FromStr>(
    get: impl Fn(&str) -> Option<String>,
    name: &str,
    expected: &str,
) -> Result<Option<T>, Error> {
    let value = get(name).map(|value| value.trim().parse()).transpose();
    value.map_err(|_| Error::config(format!("{name} must be {expected}")))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn config(name: &str, value: &str) -> Result<Config, Error> {
        let set = HashMap::from([("AMQP_URL", "amqp://user:hunter2@host/team"), (name, value)]);
        Config::from_lookup(|name| set.get(name).map(|value| value.to_string()))
    }

    #[test]
    fn a_short_heartbeat_is_refused_with_the_reason() {
        for seconds in ["0", "599"] {
            let error = config("AMQP_HEARTBEAT_SEC", seconds).unwrap_err().to_string();
            assert!(error.contains("runs its job again"), "{error}");
        }
        assert_eq!(config("AMQP_HEARTBEAT_SEC", "900").unwrap().heartbeat_sec, 900);
    }

    #[test]
    fn debug_shows_only_host_and_port() {
        let shown = format!("{:?}", config("FEDERATION_DATABASE_URL", "postgres://a:hunter2@db"));
        assert!(shown.contains("host:5672"));
        assert!(!["hunter2", "user", "team"].iter().any(|part| shown.contains(part)), "{shown}");
    }
}
